import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, squareform
from sklearn.decomposition import PCA
from support.geometry import FLOAT64_UNITS, make_distances

from course_lib import data, embedding

NON_EUCLIDEAN = {
    "l1": lambda: make_distances(600, 6, "cityblock")[1],
    "linf": lambda: make_distances(600, 6, "chebyshev")[1],
    "noise": lambda: squareform(np.random.default_rng(0).random(600 * 599 // 2)),
}


@pytest.mark.parametrize(("count", "channels"), [(30, 5), (533, 2), (701, 40)])
def test_classical_mds_matches_pca_in_any_unit(each_path, count, channels):
    points, matrix = make_distances(count, channels)
    pca = PCA(2, svd_solver="full").fit(points)
    assert_allclose(embedding.classical_mds(matrix).eigenvalues[:2], pca.singular_values_**2)
    for unit in (1, *FLOAT64_UNITS):
        result = embedding.classical_mds(unit * matrix).points / unit
        assert_allclose(abs(result), abs(pca.transform(points)), atol=1e-8)


@pytest.mark.parametrize("name", NON_EUCLIDEAN)
def test_lanczos_finds_the_algebraically_largest_eigenvalues(name):
    matrix = NON_EUCLIDEAN[name]()
    values, vectors = np.linalg.eigh(embedding.gram_matrix(matrix))
    expected = (vectors * np.sqrt(abs(values)))[:, :-4:-1]
    assert_allclose(abs(embedding.classical_mds(matrix, 3).points), abs(expected), atol=1e-8)


def test_lanczos_finds_every_copy_of_a_triple_eigenvalue():
    cubic_grid = np.argwhere(np.ones((9, 9, 9)))
    result = embedding.classical_mds(embedding.distance_table(cubic_grid, norm=1), 3)
    assert_allclose((result.points**2).sum(axis=0), [result.eigenvalues[0]] * 3)


def test_non_euclidean_distances_give_zero_axes_and_negative_eigenvalues():
    result = embedding.classical_mds([[0, 1, 5], [1, 0, 1], [5, 1, 0]], dim=3)
    assert result.points.any(axis=0).tolist() == [True, False, False] and result.eigenvalues[2] < -1
    star = embedding.graph_distances([[0, 1], [0, 2], [0, 3]])
    assert_allclose(embedding.classical_mds(star).eigenvalues, [2, 2, 0, -0.25], atol=1e-12)


def test_landmark_mds_is_exact_for_euclidean_points():
    points = np.random.default_rng(0).normal(size=(5000, 3))
    result = embedding.landmark_mds(cdist(points, points[:9]), np.arange(9), dim=4).points
    assert embedding.procrustes(result[:, :3], points).error < 1e-9 and not result[:, 3].any()


@pytest.mark.parametrize("size", [4, 540])
@pytest.mark.parametrize(
    ("value", "message"),
    [(99, "symmetry"), (-1, "negative"), (np.inf, "infinite"), (np.nan, "missing")],
)
def test_error_names_the_invalid_entry(size, value, message):
    matrix = make_distances(size, 2)[1]
    matrix[-1, 1], matrix[1, -1] = value, 1 if message == "symmetry" else value
    with pytest.raises(ValueError, match=rf"\[1, {size - 1}\].*{message}"):
        embedding.classical_mds(matrix)


def test_ekman_colours_form_a_circle_in_order_of_wavelength(real_data):
    ekman = data.read_distances(real_data / "mds_tables/ekman_similarity.csv", similarities=True)
    x, y = embedding.classical_mds(ekman.values).points.T
    steps = np.diff(np.unwrap(np.arctan2(y, x)))
    assert abs(np.sign(steps).sum()) == 13 and np.ptp(np.hypot(x, y)) < 0.4 * np.hypot(x, y).mean()
