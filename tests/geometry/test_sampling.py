import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from course_lib.geometry import farthest_point_sample, plain_definitions, random_sample

SIZES = st.integers(4, 130) | st.integers(2990, 3400)  # brute force, and the tree


@pytest.mark.parametrize(
    ("size", "channels", "count"), [(1, 3, 1), (50, 2, 50), (777, 3, 60), (5003, 3, 90), (99, 8, 9)]
)
def test_fps_matches_a_loop(each_path, size, channels, count):
    clouds, expected = np.random.default_rng(0).normal(size=(2, size, channels)), [[0], [size - 1]]
    for cloud, samples in zip(clouds, expected, strict=True):
        while len(samples) < count:
            samples.append(cdist(cloud, cloud[samples]).min(axis=1).argmax())
    assert farthest_point_sample(clouds, count, [0, size - 1]).tolist() == expected


def test_fps_is_within_twice_the_optimal_covering_radius():
    points = np.random.default_rng(1).random((14, 3))
    matrix = cdist(points, points)
    best = min(matrix[:, list(s)].min(axis=1).max() for s in itertools.combinations(range(14), 4))
    assert matrix[:, farthest_point_sample(points, 4)].min(axis=1).max() <= 2 * best


@pytest.mark.parametrize("size", [300, 4000])
@pytest.mark.parametrize("unit", [1e-30, 1e-6, 1e6, 1e25])
def test_fps_is_scale_invariant(each_path, size, unit):
    points = torch.rand(size, 3)
    assert torch.equal(farthest_point_sample(unit * points, 70), farthest_point_sample(points, 70))


def test_fps_from_the_outermost_point_is_permutation_invariant(each_path):
    points = torch.rand(200, 3)
    orders = points, points[torch.randperm(200)]
    assert torch.equal(*(p[farthest_point_sample(p, 20, "outermost")] for p in orders))


@given(SIZES, st.integers(1, 130), st.sampled_from([0.4, 3, 1e4]), st.integers(0, 99))
def test_kernels_match_the_reference_with_ties_and_duplicates(size, count, grid, seed):
    points = (grid * torch.randn(2, size, 3, generator=torch.manual_seed(seed))).round()
    result = farthest_point_sample(points, min(count, size), seed % size)
    with plain_definitions():
        assert torch.equal(result, farthest_point_sample(points, min(count, size), seed % size))
    assert (result.sort().values.diff() > 0).all()


def test_random_samples_are_distinct_and_seeded():
    points = torch.rand(2, 50, 3)
    sample = random_sample(points, 50, seed=3)
    assert torch.equal(sample.sort().values, torch.arange(50).expand(2, -1))
    assert torch.equal(sample, random_sample(points, 50, seed=3))
    assert not torch.equal(sample[0], sample[1])
