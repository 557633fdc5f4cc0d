"""Inputs and assertions that the tests of ``geometry`` and ``embedding`` have in common."""

import numpy as np
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from course_lib.geometry import Camera

MAP_OFFSET = np.array([512_000.0, 5_403_000.0, 250.0])
INTRINSICS = np.array([[500.0, 0, 320], [0, 480, 240], [0, 0, 1]])
SEEDS = st.integers(0, 1000)
# Units in which squares, cubes or fourth powers overflow or underflow.
FLOAT64_UNITS = [1e-140, 1e-90, 1e90, 1e140]
UNITS = [(np.float32, unit) for unit in (1e-30, 1e-11, 1e-6, 1e6, 1e10, 1e14, 1e25)]
UNITS += [(np.float64, unit) for unit in FLOAT64_UNITS]


def make_clouds(*sizes, channels=3, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.random((size, channels)) for size in sizes]


def make_distances(count, channels, metric="euclidean", seed=0):
    points = np.random.default_rng(seed).normal(size=(count, channels))
    return points, cdist(points, points, metric)


def make_scene(seed, count=60, offset=0):
    """Return a generator, ``(count, 3)`` points, and three cameras that face them."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(3, 3)) + np.array([0, -9, 0]) + offset
    cameras = [Camera.looking_at(INTRINSICS, centre, np.zeros(3) + offset) for centre in centres]
    return rng, rng.uniform(-2, 2, (count, 3)) + offset, cameras
