import numpy as np
import pytest
from scipy.spatial.distance import cdist

from course_lib import embedding

CYCLE = np.array([[0, 1, 2, 1], [1, 0, 1, 2], [2, 1, 0, 1], [1, 2, 1, 0]])


def test_a_line_a_triangle_and_a_simplex_need_one_two_and_three_dimensions():
    line = abs(np.arange(5)[:, None] - np.arange(5))
    for dim, matrix in enumerate([line, [[0, 3, 4], [3, 0, 5], [4, 5, 0]], 1 - np.eye(4)], start=1):
        assert embedding.euclidean_dimension(matrix) == dim
        points = embedding.classical_mds(matrix, dim).points
        np.testing.assert_allclose(cdist(points, points), matrix, atol=1e-12)


def test_non_euclidean_metric_and_non_metrics():
    assert embedding.is_metric(CYCLE) and not embedding.is_euclidean(CYCLE)
    for matrix in (CYCLE**2, [[0, 1], [2, 0]], [[0, 0], [0, 0]], [[1, 2], [2, 1]]):
        assert not embedding.is_metric(matrix)


def test_distortion_of_a_cycle():
    square = embedding.distance_table([[0, 0], [7, 0], [7, 7], [0, 7]])
    assert embedding.distortion(CYCLE, square) == pytest.approx(2**0.5)
    assert embedding.distortion(CYCLE, embedding.distance_table([[0], [1], [0], [2]])) == np.inf
