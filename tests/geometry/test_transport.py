import itertools

import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from support.geometry import make_clouds

from course_lib import geometry
from course_lib.geometry import earth_movers_distance, sliced_wasserstein

PAIRS = {
    "random": lambda a, b: (a, b),
    "grid": lambda a, b: ((3 * a).round(), (3 * b).round()),
    "identical": lambda a, b: (a, a[::-1]),
    "nearly identical": lambda a, b: (a, a[::-1] + 1e-7 * b),
    "constant source": lambda a, b: (0 * a, b),
    "constant target": lambda a, b: (a, 0 * b),
    "half in common": lambda a, b: (np.vstack([a, a]), np.vstack([b, a])),
    "both constant": lambda a, b: (0 * a, 0 * b + 1),
    "far apart": lambda a, b: (a, b + 1000),
    "common outlier": lambda a, b: (np.vstack([a, [1e6] * 3]), np.vstack([b, [1e6] * 3])),
}


@pytest.mark.parametrize(("size", "dim"), [(1, 3), (2, 3), (17, 1), (100, 2), (501, 3), (60, 20)])
def test_emd_matches_pot(each_path, size, dim):
    a, b = make_clouds(size, size, channels=dim)
    assert earth_movers_distance(a, b) == pytest.approx(ot.emd2([], [], cdist(a, b)), rel=1e-12)
    assert sorted(geometry.optimal_matching(a, b)) == [*range(size)]


def test_emd_is_the_minimum_over_all_permutations():
    a, b = make_clouds(6, 6)
    costs = np.linalg.norm(a - np.array([*itertools.permutations(b)]), axis=2).mean(axis=1)
    assert earth_movers_distance(a, b) == pytest.approx(costs.min())


@pytest.mark.parametrize("pair", PAIRS)
@given(st.integers(1, 130), st.sampled_from([0, 1e-9, 1e-3, 0.01, 0.5]))
def test_emd_is_within_its_tolerance(pair, size, tolerance):
    a, b = PAIRS[pair](*make_clouds(size, size, seed=size))
    costs = cdist(a, b)
    exact = costs[linear_sum_assignment(costs)].mean()
    result = earth_movers_distance(a, b, tolerance)
    assert exact * (1 - 1e-9) <= result <= exact * (1 + tolerance + 1e-9)


@pytest.mark.parametrize(("n", "m"), [(50_000, 50_000), (5, 6)])
def test_emd_rejects_large_and_unequal_clouds(n, m):
    with pytest.raises(ValueError, match=f"equal size, at most 10,000 points; got {n:,} and {m:,}"):
        earth_movers_distance(*make_clouds(n, m))


@pytest.mark.parametrize(("n", "m"), [(1, 7), (30, 30), (30, 47)])
def test_sliced_wasserstein_matches_pot(n, m):
    a, b, directions = make_clouds(n, m, 9)
    unit = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    expected = ot.sliced_wasserstein_distance(a, b, p=1, projections=unit.T)
    assert sliced_wasserstein(a, b, directions) == pytest.approx(expected)


@given(st.integers(1, 40), st.integers(0, 99))
def test_metric_axioms_and_the_sliced_lower_bound(size, seed):
    a, b, c = make_clouds(size, size, size, seed=seed)
    for d in (geometry.hausdorff_distance, earth_movers_distance, sliced_wasserstein):
        assert d(a, c) <= d(a, b) + d(b, c) + 1e-12
        assert d(a, b) == pytest.approx(d(b, a)) and d(a, a[::-1]) == pytest.approx(0, abs=1e-15)
    assert sliced_wasserstein(a, b) <= earth_movers_distance(a, b)
