import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard
from scipy.spatial.distance import pdist
from sklearn.random_projection import johnson_lindenstrauss_min_dim

from course_lib.embedding import hadamard_transform, jl_dimension, jl_project
from course_lib.geometry import plain_definitions

ADVERSARIAL = {
    "one-hot": lambda: np.eye(256, 4096),
    "Hadamard rows": lambda: hadamard(4096, dtype=float)[:256],
    "block-sparse": lambda: np.kron(np.eye(256), np.ones(16)),
    "periodic": lambda: np.kron(np.ones(16), np.eye(256)),
    "triangular": lambda: np.tri(256, 5000),
}


def test_dimension_bound_matches_scikit_learn():
    assert jl_dimension(10**6, 0.1) == johnson_lindenstrauss_min_dim(10**6, eps=0.1) + 1
    with pytest.raises(ValueError, match="epsilon"):
        jl_dimension(10, 1.0)


@pytest.mark.parametrize("name", ADVERSARIAL)
@pytest.mark.parametrize("method", ["auto", "gaussian", "sign", "hadamard"])
def test_projections_satisfy_the_bound_on_adversarial_data(name, method):
    points, dim = ADVERSARIAL[name](), jl_dimension(256, 0.4, failure=0.01)
    ratios = (pdist(jl_project(points, dim, method=method)) / pdist(points)) ** 2
    assert abs(ratios - 1).max() < 0.4 and abs(ratios.mean() - 1) < 0.12


def test_sparse_projection_is_unbiased_but_violates_the_bound_on_one_hot_data():
    ratios = pdist(jl_project(np.eye(256, 10_000), 380, method="sparse"), "sqeuclidean") / 2
    assert (abs(ratios - 1) > 0.4).mean() > 0.1 and ratios.mean() == pytest.approx(1, abs=0.1)


@given(st.integers(1, 700), st.integers(1, 90), st.sampled_from([np.float32, np.float64]))
def test_srht_kernel_matches_the_reference_and_rows_are_independent(channels, dim, dtype):
    points = np.random.default_rng(channels).normal(size=(3, channels)).astype(dtype)
    result = jl_project(points, dim, 5, "hadamard")
    with plain_definitions():
        np.testing.assert_allclose(result, jl_project(points, dim, 5, "hadamard"), atol=1e-4)
    assert result.dtype == dtype
    assert np.array_equal(result[1], jl_project(points[1], dim, 5, "hadamard"))


def test_hadamard_transform_matches_scipy():
    np.testing.assert_allclose(hadamard_transform(np.eye(32)), hadamard(32) / 32**0.5)


@pytest.mark.parametrize("method", ["gaussian", "sparse", "hadamard"])
def test_float32_tensors_are_preserved_and_an_error_names_the_invalid_row(method):
    points = torch.rand(5, 100)
    assert jl_project(points, 8, method=method).dtype == torch.float32
    for columns, value in ((50, torch.nan), (slice(None), 3e38)):
        points[3, columns] = value
        with pytest.raises(ValueError, match="row 3"):
            jl_project(points, 8, method=method)
