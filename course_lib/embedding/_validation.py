"""Validation of vectors, distance matrices and graphs."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from course_lib.geometry import Array
from course_lib.geometry._arrays import MAX_MAGNITUDE, MIN_MAGNITUDE, as_numpy, check_magnitude
from course_lib.kernels.dispatch import dispatch_to_kernel

MAX_ITEMS = 20_000  # the distance matrix alone then takes 3.2 GB
SYMMETRY_TOLERANCE = 1e-6  # relative to the largest distance; it allows only for rounding


def as_vectors(points: Array, name: str = "points") -> np.ndarray:
    """Validate ``points``, and return them as a finite ``(N, C)`` float64 array."""
    array = as_numpy(points, float)
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"{name} must be a non-empty (N, C) array, got shape {array.shape}.")
    if not np.isfinite(magnitude := max(array.max(), -array.min())):
        row = np.isfinite(array).all(axis=1).argmin()
        raise ValueError(f"{name} has a NaN or infinity in row {row}.")
    check_magnitude(magnitude, name)
    return array


def as_square_matrix(distances: Array, max_items: int = MAX_ITEMS) -> np.ndarray:
    """Convert ``distances`` to ``(N, N)`` float64. The size is checked before any copy is made."""
    shape = tuple(np.shape(distances))
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] == 0:
        raise ValueError(
            f"distances must be a square matrix, (N, N), got shape {shape}. "
            "For points, pass distance_table(points)."
        )
    if shape[0] > max_items:
        limit = f"This method takes at most {max_items:,} items"
        raise ValueError(f"{limit}, got {shape[0]:,}. Use landmark_mds.")
    return as_numpy(distances, float)


def as_distance_matrix(
    distances: Array, max_items: int = MAX_ITEMS, allow_missing: bool = False
) -> np.ndarray:
    """Validate and symmetrise ``distances``. NaN is a missing entry, and zero is a distance."""
    matrix = as_square_matrix(distances, max_items)
    if is_valid_matrix(matrix, MAX_MAGNITUDE) and matrix[0].max() >= MIN_MAGNITUDE:
        return matrix

    def reject_entries(invalid: np.ndarray, reason: str) -> None:
        if invalid.any():
            i, j = np.unravel_index(invalid.argmax(), invalid.shape)
            raise ValueError(f"distances[{i}, {j}] = {matrix[i, j]:g} {reason}.")

    if np.isnan(matrix).any():
        matrix = np.where(np.isnan(matrix), matrix.T, matrix)
        np.fill_diagonal(matrix, np.nan_to_num(matrix.diagonal()))
    if not allow_missing:
        reject_entries(np.isnan(matrix), "is missing. Use stress_mds, which allows missing entries")
    reject_entries(np.isinf(matrix), "is infinite. Use NaN for a missing distance")
    check_magnitude(magnitude := np.nanmax(np.abs(matrix)), "distances")
    tolerance = SYMMETRY_TOLERANCE * magnitude
    reject_entries(matrix < -tolerance, "is negative")
    reject_entries(abs(matrix - matrix.T) > tolerance, "breaks symmetry. Pass (D + D.T) / 2")
    # The diagonal of distances from a matrix product is the square root of a rounding error.
    nonzero = np.diag(matrix.diagonal() > 1000 * tolerance)
    reject_entries(nonzero, "is on the diagonal, so it must be 0. Convert similarities first")
    matrix = np.maximum(matrix + matrix.T, 0) / 2
    np.fill_diagonal(matrix, 0)
    return matrix


@dispatch_to_kernel
def is_valid_matrix(matrix: np.ndarray, limit: float) -> bool:
    """Test for exact symmetry, a zero diagonal, and entries from 0 to ``limit``."""
    is_valid = (matrix == matrix.T) & (matrix >= 0) & (matrix <= limit)
    return bool(is_valid.all()) and not matrix.diagonal().any()


def check_connected(adjacency: Array, name: str, advice: str) -> None:
    """Check that the undirected graph with the ``(N, N)`` matrix ``adjacency`` is connected."""
    count, labels = connected_components(adjacency, directed=False)
    if count > 1:
        raise ValueError(
            f"{name} has {count} connected components: no path leads from item 0 to item "
            f"{(labels != labels[0]).argmax()}. {advice}"
        )
