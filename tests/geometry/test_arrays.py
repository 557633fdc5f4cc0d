"""Input validation and conversion, through several operations."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support.geometry import UNITS

from course_lib import geometry

OPERATIONS = {
    "knn": lambda p: geometry.knn(p, 4).distances,
    "ball_query": lambda p: geometry.ball_query(p, p, 30, 4).mask,
    "fps": lambda p: geometry.farthest_point_sample(p, 4),
    "normalise": geometry.normalise,
    "normals": lambda p: geometry.estimate_normals(p, 8),
    "augment": lambda p: geometry.augment(p, turn="any", seed=0),
}
INTEGERS = np.random.default_rng(0).integers(0, 100, (2, 40, 3))


@pytest.fixture(params=OPERATIONS.values(), ids=OPERATIONS)
def operation(request, each_path):
    return request.param


@pytest.mark.parametrize(
    "points",
    [
        *(INTEGERS.astype(dtype) for dtype in (int, np.float16, ">f4", np.uint8)),
        np.asfortranarray(INTEGERS, np.float32),
        INTEGERS[:, ::-1].astype(float)[:, ::-1],
        np.broadcast_to(INTEGERS.astype(float), INTEGERS.shape),
        INTEGERS.tolist(),
        torch.tensor(INTEGERS).bfloat16(),
        torch.tensor(INTEGERS).float().mT.contiguous().mT,
    ],
)
def test_result_is_independent_of_dtype_and_memory_layout(operation, points):
    result = operation(points)
    assert isinstance(result, torch.Tensor if isinstance(points, torch.Tensor) else np.ndarray)
    assert_allclose(np.asarray(result), operation(INTEGERS.astype(float)), atol=1e-4)


def test_single_cloud_has_no_batch_axis(operation):
    assert_array_equal(operation(INTEGERS[0]), operation(INTEGERS[:1])[0])


@pytest.mark.parametrize(("dtype", "unit"), UNITS)
def test_each_cloud_of_a_batch_may_have_its_own_unit(each_path, dtype, unit):
    points = np.random.default_rng(0).normal(size=(40, 3))
    batch = np.stack([points, unit * points]).astype(dtype)
    for name in ("fps", "normalise", "normals"):
        assert_allclose(*OPERATIONS[name](batch), atol=1e-4)
    for result in (OPERATIONS["knn"](batch), geometry.pca_frame(batch)):
        assert_allclose(result[0], result[1] / unit, atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_error_names_the_non_finite_point(operation, value):
    points = INTEGERS.astype(float)
    points[1, 17, 2] = value
    with pytest.raises(ValueError, match="point 17 of cloud 1"):
        operation(points)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.ones((2, 3, 40)), r"channels-first.*\(B, N, 3\)"),
        (np.ones((0, 3)), "empty"),
        (np.ones(3), "shape"),
        (np.ones((1, 2, 9, 3)), "shape"),
        (1e200 * INTEGERS, "outside 1e-150 to 1e.150"),
        (1e-200 * INTEGERS, "outside 1e-150 to 1e.150"),
    ],
)
def test_invalid_shape_or_magnitude_is_rejected(operation, points, message):
    with pytest.raises(ValueError, match=message):
        operation(points)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: geometry.knn(p, 32), "k must be at most the number of points, 31, got 32"),
        (lambda p: geometry.knn(p, 0), "at least 1"),
        (lambda p: geometry.knn(p, 2.5), "an integer"),
        (lambda p: geometry.knn(p, 2, p[None]), "two clouds or two batches"),
        (lambda p: geometry.knn(p, 2, p[:, :2]), r"\(N, 3\)"),
        (lambda p: geometry.farthest_point_sample(p, 32), "number of points, 31, got 32"),
        (lambda p: geometry.farthest_point_sample(p, 2, start=31), "from 0 to 30"),
        (lambda p: geometry.ball_query(p, p, -1, 2), "radius"),
        (lambda p: geometry.ball_query(p, p, float("nan"), 2), "radius"),
        (lambda p: geometry.voxelise(5 * p, 8), "Normalise first"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.rand(31, 3))
