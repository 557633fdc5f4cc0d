import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial.distance import cdist, directed_hausdorff
from support.geometry import MAP_OFFSET, make_clouds
from torch.testing import assert_close

from course_lib import geometry


def compute_sinkhorn_cost(a, b):
    costs = geometry.pairwise_distances(a, b)
    return geometry.sinkhorn(costs, 0.5, iterations=20, tolerance=None).cost


DIFFERENTIABLE = [
    geometry.chamfer_distance,
    geometry.hausdorff_distance,
    lambda a, b: geometry.density_aware_chamfer(a, b, alpha=2),
    geometry.sliced_wasserstein,
    geometry.earth_movers_distance,
    compute_sinkhorn_cost,
]


@pytest.mark.parametrize(("n", "m"), [(1, 1), (1, 40), (37, 101), (3500, 4001)])
def test_nearest_neighbour_distances_match_scipy(each_path, n, m):
    a, b = make_clouds(n, m)
    matrix = cdist(a, b)
    minima = matrix.min(axis=1), matrix.min(axis=0)
    assert geometry.chamfer_distance(a, b) == pytest.approx(sum((d**2).mean() for d in minima))
    hausdorff = max(directed_hausdorff(a, b)[0], directed_hausdorff(b, a)[0])
    assert geometry.hausdorff_distance(a, b) == pytest.approx(hausdorff)
    f_score = stats.hmean([(d <= 0.1).mean() for d in minima])
    assert geometry.f_score(a, b, 0.1) == pytest.approx(f_score)
    costs = []
    for d, nearest in zip(minima, (matrix.argmin(axis=1), matrix.argmin(axis=0)), strict=True):
        costs.append(np.mean(1 - np.exp(-30 * d**2) / (nearest[:, None] == nearest).sum(axis=1)))
    assert geometry.density_aware_chamfer(a, b, alpha=30) == pytest.approx(np.mean(costs))


@pytest.mark.parametrize("distance", DIFFERENTIABLE)
def test_gradients_are_correct_and_finite_at_zero(each_path, distance):
    a, b = (torch.rand(2, 6, 3, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert torch.autograd.gradcheck(distance, (a, b), fast_mode=True)
    distance(a, a.detach().clone()).sum().backward()
    assert a.grad.isfinite().all()


@pytest.mark.parametrize("distance", DIFFERENTIABLE)
def test_batch_matches_a_loop_at_any_origin(each_path, distance):
    (a, b), offset = torch.rand(2, 5, 33, 3, dtype=torch.float64) / 10, torch.tensor(MAP_OFFSET)
    values = distance(a, b)
    assert_close(values, torch.stack([distance(p, q) for p, q in zip(a, b, strict=True)]))
    assert_close(distance(a + offset, b + offset), values, rtol=1e-5, atol=0)
    assert_close(distance((a + 100).float(), (b + 100).float()), values.float(), rtol=2e-3, atol=0)


@pytest.mark.parametrize("unit", [1e-30, 1e-6, 1e6, 1e25])
def test_distances_scale_with_the_unit(each_path, unit):
    a, b = clouds = torch.rand(2, 50, 3)
    assert torch.equal(geometry.optimal_matching(*(unit * clouds)), geometry.optimal_matching(a, b))
    scaled = float(geometry.chamfer_distance(*(unit * clouds)))
    assert scaled / unit**2 == pytest.approx(float(geometry.chamfer_distance(a, b)), rel=1e-5)
    assert_close(*(geometry.sliced_wasserstein(a, b, length * a) for length in (1, unit)))
