"""Finite metric spaces: distance matrices, tests of their properties, and distortion."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

from course_lib.geometry import Array
from course_lib.geometry._arrays import convert_like

from ._validation import MAX_ITEMS, as_distance_matrix, as_square_matrix, as_vectors
from .classical import compute_spectrum

_METRIC_NAMES: dict[float, Any] = {1: "cityblock", 2: "euclidean", np.inf: "chebyshev"}


def distance_table(points: Array, norm: float = 2) -> Array:
    """Compute the distance matrix of a set of vectors.

    Args:
        points: ``(N, C)``, dense or a SciPy sparse array, with ``N`` at most 20,000.
        norm: The order of the norm: 1, 2 or ``inf``.

    Returns:
        ``(N, N)`` distances between the rows.

    Example:
        >>> embedding.distance_table([[0, 0], [3, 4]], norm=1).tolist()
        [[0.0, 7.0], [7.0, 0.0]]
    """
    if norm not in _METRIC_NAMES:
        raise ValueError(f"norm must be 1, 2 or inf, got {norm!r}.")
    if sparse.issparse(points):  # all-zero columns contribute nothing, and are dropped
        used, columns = np.unique((rows := points.tocsr()).indices, return_inverse=True)
        shape = rows.shape[0], len(used)
        points = sparse.csr_array((rows.data, columns, rows.indptr), shape).toarray()
    vectors = as_vectors(points)
    if len(vectors) > MAX_ITEMS:
        raise ValueError(f"points must have at most {MAX_ITEMS:,} rows, got {len(vectors):,}.")
    return convert_like(squareform(pdist(vectors, _METRIC_NAMES[norm])), points)


def is_metric(distances: Array, tolerance: float = 1e-9) -> bool:
    """Test the metric axioms: symmetry, zeros on the diagonal only, and the triangle inequality.

    Args:
        distances: ``(N, N)`` matrix, with ``N`` at most 3,000. The test takes O(N³) time.
        tolerance: The permitted violation, relative to the largest distance.

    Returns:
        Whether the matrix is a metric.

    Example:
        >>> embedding.is_metric([[0, 1, 5], [1, 0, 1], [5, 1, 0]])  # 5 > 1 + 1
        False
    """
    matrix = as_square_matrix(distances, max_items=3000)
    if not np.isfinite(matrix).all():
        return False
    slack = tolerance * np.abs(matrix).max()
    return bool(
        (abs(matrix - matrix.T) <= slack).all()
        and (abs(matrix.diagonal()) <= slack).all()
        and (matrix[~np.eye(len(matrix), dtype=bool)] > 0).all()
        and all((matrix <= matrix[:, [k]] + matrix[k] + slack).all() for k in range(len(matrix)))
    )


def euclidean_dimension(distances: Array, tolerance: float = 1e-9) -> int | None:
    """Find the least dimension of a Euclidean space in which the distances embed isometrically.

    It is the rank of the Gram matrix, provided no eigenvalue is negative (Schoenberg, 1935).

    Args:
        distances: ``(N, N)`` distance matrix.
        tolerance: Eigenvalues within this fraction of the largest one count as zero.

    Returns:
        The dimension, or ``None`` if the distances are not Euclidean.

    Example:
        >>> embedding.euclidean_dimension([[0, 3, 4], [3, 0, 5], [4, 5, 0]])
        2
    """
    eigenvalues = compute_spectrum(as_distance_matrix(distances))
    threshold = tolerance * eigenvalues[0]
    return None if eigenvalues[-1] < -threshold else int((eigenvalues > threshold).sum())


def is_euclidean(distances: Array, tolerance: float = 1e-9) -> bool:
    """Test whether the distances embed isometrically in some Euclidean space.

    Args:
        distances: ``(N, N)`` distance matrix.
        tolerance: Eigenvalues within this fraction of the largest one count as zero.

    Returns:
        Whether the Gram matrix is positive semidefinite.

    Example:
        >>> star = embedding.graph_distances([[0, 1], [0, 2], [0, 3]])
        >>> embedding.is_metric(star), embedding.is_euclidean(star)
        (True, False)
    """
    return euclidean_dimension(distances, tolerance) is not None


def distortion(original: Array, embedded: Array) -> float:
    """Compute an embedding's distortion: its largest distance ratio divided by its smallest.

    Args:
        original: ``(N, N)`` distances before the embedding.
        embedded: ``(N, N)`` distances after it.

    Returns:
        1 if the embedding is an isometry up to scale. It is infinite if the embedding merges
        distinct items or separates identical ones.

    Example:
        >>> original = embedding.distance_table([[0], [1], [2]])
        >>> embedding.distortion(original, embedding.distance_table([[0], [1], [4]]))  # 3 / 1
        3.0
    """
    before, after = as_distance_matrix(original), as_distance_matrix(embedded)
    if before.shape != after.shape:
        raise ValueError(f"original has {len(before)} items, but embedded has {len(after)}.")
    if ((before > 0) != (after > 0)).any():
        return np.inf
    ratios = after[before > 0] / before[before > 0]
    return float(ratios.max() / ratios.min()) if len(ratios) else 1.0
