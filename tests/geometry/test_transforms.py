import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation
from support.geometry import MAP_OFFSET, SEEDS

from course_lib import geometry

POINTS = np.random.default_rng(0).normal(size=(2, 20, 3))


@given(st.floats(1e-6, 1e6), st.floats(-1e3, 1e3))
def test_normalise_is_invariant_to_unit_and_origin(unit, offset):
    result = geometry.normalise(unit * (POINTS + offset))
    assert_allclose(result, geometry.normalise(POINTS), atol=1e-9)
    assert_allclose(result.mean(axis=1), 0, atol=1e-9)
    assert_allclose(np.linalg.norm(result, axis=2).max(axis=1), 1)


def test_normalise_handles_a_zero_or_tiny_extent():
    assert not geometry.normalise(np.full((7, 3), 0.1)).any()
    assert geometry.normalise(np.float32([[1, 0], [1, 1e-30]])).tolist() == [[0, -1], [0, 1]]


@pytest.mark.parametrize("axis", "xyz")
def test_rotate_matches_scipy(axis):
    expected = Rotation.from_euler(axis, 33, degrees=True).apply(POINTS[0])
    assert_allclose(geometry.rotate(POINTS[0], 33, axis), expected)


@pytest.mark.parametrize("up", ["x", "y", "z", "-x", "-y", "-z"])
def test_to_z_up_is_a_rotation_that_maps_the_axis_to_z(up):
    images = geometry.to_z_up(np.eye(3), up)
    assert_allclose(images["xyz".index(up[-1])], [0, 0, -1 if "-" in up else 1], atol=1e-12)
    assert np.linalg.det(images) == pytest.approx(1)


def test_random_rotations_are_rigid_and_uniform():
    frames = geometry.augment(np.tile(np.eye(3), (4000, 1, 1)), turn="any", stretch=0, seed=0)
    assert_allclose(np.linalg.det(frames), 1)
    assert stats.kstest(frames[:, 2, 2], stats.uniform(-1, 2).cdf).pvalue > 0.001  # Archimedes
    upright = geometry.augment(POINTS[0], turn="upright", mirror=True, stretch=0, seed=1)
    assert_allclose(upright[:, 2], POINTS[0, :, 2])
    assert_allclose(pdist(upright), pdist(POINTS[0]))


@given(SEEDS)
def test_pca_frame_is_rotation_invariant_and_never_reflects(seed):
    cloud = np.random.default_rng(seed).exponential(size=(200, 3)) * (1, 5, 2.5)
    rotated = Rotation.random(4, random_state=seed).as_matrix() @ cloud.T
    result = geometry.pca_frame(cloud)
    assert_allclose(geometry.pca_frame(rotated.mT + MAP_OFFSET), [result] * 4, atol=1e-6)
    assert np.linalg.det(np.linalg.lstsq(cloud - cloud.mean(0), result)[0]) == pytest.approx(1)
    assert_allclose(np.cov(result.T), np.diag(np.linalg.eigvalsh(np.cov(cloud.T))[::-1]), atol=1e-9)


def test_pca_frame_of_a_symmetric_shape_under_autocast():
    half = torch.rand(300, 3).square() * torch.tensor([4, 2, 1])
    shape = torch.cat([half, half * torch.tensor([-1, 1, 1])])  # no skew along the longest axis
    rotated = geometry.augment(shape.expand(16, -1, -1), turn="any", stretch=0)
    with torch.autocast("cpu", torch.bfloat16):
        result = geometry.pca_frame(rotated)
    torch.testing.assert_close(result, result[:1].expand_as(result), atol=1e-4, rtol=0)
    assert not geometry.pca_frame(torch.ones(1, 3)).any()
