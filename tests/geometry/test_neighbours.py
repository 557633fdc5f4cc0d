import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from support.geometry import MAP_OFFSET

from course_lib import geometry

SMALL_SEARCHES = [(1, 3, 1), (17, 2, 17), (1000, 3, 20), (300, 67, 5)]  # by brute force
LARGE_SEARCHES = [(5001, 3, 16), (5001, 3, 1), (4100, 1, 70)]  # with a tree


def make_cloud(count, channels=3, seed=0):
    return np.random.default_rng(seed).random((count, channels))


@pytest.mark.parametrize(("count", "channels", "k"), SMALL_SEARCHES + LARGE_SEARCHES)
def test_knn_matches_scipy(each_path, count, channels, k):
    points, others = make_cloud(count, channels), 1.4 * make_cloud(301, channels, seed=1) - 0.2
    for queries, centres in ((None, points), (others, others)):
        distances, indices = KDTree(points).query(centres, [*range(1, k + 1)])
        result = geometry.knn(points, k, queries)
        assert np.array_equal(result.indices, indices)
        assert_allclose(result.distances, distances, atol=1e-12)


@pytest.mark.parametrize("count", [500, 6000])
@pytest.mark.parametrize("radius", [0.0, 0.03, 0.2, np.inf])
def test_ball_query_keeps_the_nearest_inside(each_path, count, radius):
    points, centres = make_cloud(count), 1.2 * make_cloud(100, seed=1)
    matrix = cdist(centres, points)
    nearest, inside = matrix.argsort()[:, :12], np.sort(matrix)[:, :12] <= radius
    ball = geometry.ball_query(points, centres, radius, 12)
    assert np.array_equal(ball.mask, inside)
    assert np.array_equal(ball.indices, np.where(inside, nearest, nearest[:, :1]))


def test_ball_is_closed_and_k_may_exceed_the_point_count(each_path):
    points = torch.tensor([[0.0, 0, 0], [3, 4, 0], [9, 9, 9]])
    ball = geometry.ball_query(points, points[:1], radius=5, k=5)
    assert ball.indices.tolist() == [[0, 1, 0, 0, 0]]
    assert ball.mask.tolist() == [[True, True, False, False, False]]


@pytest.mark.parametrize("count", [900, 5000])
def test_ball_query_is_permutation_invariant(each_path, count):
    points = make_cloud(count)
    orders = points, points[points[:, 0].argsort()]
    assert np.array_equal(*(p[geometry.ball_query(p, points[:80], 0.3, 8).indices] for p in orders))


@pytest.mark.parametrize("count", [1000, 5000])
@pytest.mark.parametrize(("offset", "dtype"), [(100.0, np.float32), (MAP_OFFSET, np.float64)])
def test_centimetre_spacing_far_from_the_origin(each_path, count, offset, dtype):
    points = (0.1 * make_cloud(count) + offset).astype(dtype)
    points[0] = 0  # such an outlier defeats centring followed by a cast to float32
    distances = geometry.knn(points, 8).distances
    assert_allclose(distances, KDTree(points).query(points, 8)[0], rtol=1e-5)
    assert (distances[:, 0] == 0).all()


@pytest.mark.parametrize("count", [90, 4500])
@pytest.mark.parametrize("distinct_count", [1, 3, 40])
def test_duplicated_point_is_its_own_first_neighbour(each_path, count, distinct_count):
    points = make_cloud(distinct_count)[np.arange(count) % distinct_count]
    indices, distances = geometry.knn(points, 6)
    assert np.array_equal(indices[:, 0], np.arange(count))
    assert (np.diff(np.sort(indices), axis=1) > 0).all()
    assert_allclose(distances, KDTree(points).query(points, 6)[0], atol=1e-12)


@pytest.mark.parametrize(("count", "query_count"), [(2900, 2900), (400_000, 5)])
def test_knn_on_interleaved_scan_lines(count, query_count):
    points = make_cloud(count) + 10 * (np.arange(count) % 4)[:, None]
    expected = KDTree(points).query(points[:query_count], 20)[1]
    assert np.array_equal(geometry.knn(points, 20, points[:query_count]).indices, expected)


def test_distances_have_finite_gradients_even_at_zero(each_path):
    points = torch.rand(2, 30, 3, dtype=torch.float64, requires_grad=True)
    queries = torch.rand(2, 4, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda p, q: geometry.knn(p, 3, q).distances, (points, queries))
    geometry.knn(points, 3).distances.sum().backward()
    assert points.grad.isfinite().all()


@given(st.data(), st.integers(1, 3), st.sampled_from([1, 2, 3, 3, 3, 5, 33]), st.integers(0, 99))
def test_kernels_match_the_reference(data, batch_size, channels, seed):
    count = data.draw(st.integers(4, 150) | st.integers(2990, 3300))
    k = data.draw(st.integers(1, min(count, 70)))
    points = torch.randn(batch_size, count + 77, channels, generator=torch.manual_seed(seed))
    points = points.to(data.draw(st.sampled_from([torch.float32, torch.float64])))
    if data.draw(st.booleans()):
        points = (2 * points).round()  # a grid, with many ties and duplicates
    points, queries = points[:, :count], points[:, count:]
    result, ball = geometry.knn(points, k, queries), geometry.ball_query(points, queries, 1.0, k)
    with geometry.plain_definitions():
        expected = geometry.knn(points, k, queries).distances
        assert torch.equal(ball.mask, geometry.ball_query(points, queries, 1.0, k).mask)
    torch.testing.assert_close(result.distances, expected)
    torch.testing.assert_close(geometry.group(points, queries, result[0]).norm(dim=-1), expected)
    assert (result.indices.sort().values.diff() > 0).all()


def test_gather_and_group_match_a_loop():
    points, centres, indices = torch.rand(2, 9, 3), torch.rand(2, 4, 3), torch.randint(9, (2, 4, 5))
    expected = torch.stack([points[b][indices[b]] for b in range(2)])
    assert torch.equal(geometry.gather(points, indices), expected)
    assert torch.equal(geometry.group(points, centres, indices), expected - centres[:, :, None])
    assert np.array_equal(geometry.gather(points[0].numpy(), indices[0].numpy()), expected[0])
    with pytest.raises(ValueError, match="from 0 to 8"):
        geometry.gather(points, indices + 9)
