import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import floyd_warshall
from scipy.spatial.distance import pdist

from course_lib import embedding, geometry
from course_lib.embedding import distance_table


@given(st.integers(2, 20), st.integers(0, 99))
def test_frechet_embedding_of_a_graph_metric_is_isometric(size, seed):
    lengths = np.random.default_rng(seed).uniform(0.1, 1, (size, size))
    matrix = floyd_warshall(lengths, directed=False)
    assert_allclose(embedding.graph_distances(np.argwhere(lengths), lengths.ravel()), matrix)
    assert_allclose(distance_table(embedding.frechet_map(matrix), np.inf), matrix)
    assert (distance_table(embedding.frechet_map(matrix, [0]), np.inf) <= matrix + 1e-12).all()


@given(st.integers(1, 7))
def test_l1_to_linf_is_isometric(channels):
    points = np.random.default_rng(channels).normal(size=(9, channels))
    assert_allclose(pdist(embedding.l1_to_linf(points), "chebyshev"), pdist(points, "cityblock"))


@given(st.integers(1, 12), st.integers(1, 9), st.sampled_from([1, 4, 1000]))
def test_quadtree_embedding_satisfies_both_bounds(count, depth, max_offset):
    rng, side = np.random.default_rng(count), 2**depth
    a = rng.integers(side, size=(count, 2))
    b = (a + rng.integers(-max_offset, max_offset + 1, a.shape)).clip(0, side - 1)
    emd = geometry.earth_movers_distance(a, b)
    vectors = [embedding.emd_to_l1(np.stack([a, b]), side, seed) for seed in range(40)]
    estimates = [distance_table(pair, norm=1)[0, 1] for pair in vectors]
    assert min(estimates) >= emd / 2**0.5 - 1e-9
    assert np.mean(estimates) <= 1.5 * 8**0.5 * (depth + 1) * emd + 1e-9
    assert (embedding.emd_to_l1(b, side, 0) != vectors[0][[1]]).nnz == 0
