import numpy as np
import pytest
from sklearn.decomposition import PCA
from support.geometry import FLOAT64_UNITS

from course_lib import data, embedding, geometry

FACES = data.make_body().faces


@pytest.fixture(scope="module")
def bodies():
    return np.stack([data.make_body(seed).vertices for seed in range(100)])


@pytest.fixture(scope="module")
def space(bodies):
    return embedding.pca_space(bodies, FACES, 20)


def test_modes_match_scikit_learn(bodies, space):
    pca = PCA(5, svd_solver="full").fit(bodies.reshape(100, -1))
    scaled = pca.components_ * pca.explained_variance_[:, None] ** 0.5
    np.testing.assert_allclose(abs(space.modes[:5].reshape(5, -1)), abs(scaled), atol=1e-9)
    np.testing.assert_allclose(space.shape(np.eye(20)[2]), bodies.mean(axis=0) + space.modes[2])


@pytest.mark.parametrize("is_perturbed", [False, True])
def test_frontal_scan_of_an_unseen_body_recovers_its_back_within_a_centimetre(space, is_perturbed):
    errors = []
    for seed in range(2000, 2005):
        target, rng = data.make_body(seed).vertices, np.random.default_rng(seed)
        if is_perturbed:
            target = geometry.rotate(target, 12) + np.array([0.04, -0.05, 0.02])
        points, normals, _ = geometry.sample_mesh(target, FACES, 5000, seed=seed)
        scan = points[normals[:, 1] < 0]
        scan += rng.normal(0, 0.005, scan.shape)
        if is_perturbed:
            scan[:100] += rng.normal(0, 0.3, (100, 3))
        fit = space.fit(scan, 0.005, towards=(0, -1, 0))
        back = target[:, 1] > np.median(target[:, 1])
        errors.append(np.linalg.norm(fit.vertices - target, axis=1)[back].mean())
        assert fit.residual < 0.005
    assert max(errors) < 0.01


@pytest.mark.parametrize("unit", [1e10, *FLOAT64_UNITS])
def test_fit_is_scale_invariant(bodies, unit):
    results = []
    for scale in (1, unit):
        space = embedding.pca_space(scale * bodies[:9], FACES[:, ::-1], 3)
        results.append(space.fit(scale * (bodies[9, ::9] + 0.02), scale * 0.005, (0, -1, 0), 4))
    np.testing.assert_allclose(results[0].coefficients, results[1].coefficients, atol=1e-6)


def test_prior_keeps_the_fit_of_two_points_near_the_mean(space):
    fit = space.fit(space.mean[:2] + 0.001, 0.005)
    assert np.isfinite(fit.vertices).all() and np.linalg.norm(fit.coefficients) < 1


def test_invalid_examples_and_scans_are_rejected(bodies, space):
    with pytest.raises(ValueError, match="at most 2 modes"):
        embedding.pca_space(bodies[:3], FACES, 3)
    with pytest.raises(ValueError, match="noise must be positive"):
        space.fit(space.mean, 0)
    with pytest.raises(ValueError, match="NaN"):
        space.fit(np.full((5, 3), np.nan), 0.01)
    with pytest.raises(ValueError, match=r"\(N, 3\)"):
        space.fit(bodies[:2], 0.01)


def test_closed_surface_may_have_either_winding_order(bodies):
    for faces in (FACES, FACES[:, ::-1]):
        assert np.array_equal(embedding.pca_space(bodies[:3], faces, 1).faces, FACES)


def test_example_meshes_have_human_size_and_follow_their_sliders(bodies):
    heights = bodies[:30, :, 2].max(axis=1)
    assert 1.3 < min(heights) < 1.6 and 1.75 < max(heights) < 2.1
    faces = (data.make_face(sliders={"face width": value}) for value in (-1, 1))
    narrow, wide = (np.ptp(face.vertices[:, 0]) for face in faces)
    assert 0.1 < narrow < wide < 0.2
    with pytest.raises(ValueError, match="tall"):
        data.make_body(sliders={"tall": 1})
