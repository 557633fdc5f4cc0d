"""Embeddings into the norms l∞ and l1."""

import itertools

import numpy as np
import torch
from scipy import sparse

from course_lib.geometry import Array, Seed
from course_lib.geometry._arrays import as_generator, as_numpy, convert_like

from ._validation import as_distance_matrix, as_vectors


def frechet_map(distances: Array, anchors: Array | None = None) -> Array:
    r"""Map each item to its distances from the anchors (the Fréchet embedding).

    For a metric, the :math:`\ell_\infty` distances between the rows never exceed the original
    ones. With every item as an anchor, the embedding is an isometry.

    Args:
        distances: ``(N, N)`` distance matrix.
        anchors: ``(L,)`` indices of items; by default all ``N``.

    Returns:
        ``(N, L)`` coordinates.

    Example:
        >>> embedding.frechet_map([[0, 3, 4], [3, 0, 5], [4, 5, 0]], anchors=[0]).tolist()
        [[0.0], [3.0], [4.0]]
    """
    matrix = as_distance_matrix(distances)
    coordinates = matrix.copy() if anchors is None else matrix[:, as_numpy(anchors, int)]
    return convert_like(coordinates, distances)


def l1_to_linf(points: Array) -> Array:
    r"""Embed :math:`\ell_1` isometrically into :math:`\ell_\infty`.

    It uses :math:`\lVert x \rVert_1 = \max_s |s \cdot x|` over sign vectors with :math:`s_1 = 1`.

    Args:
        points: ``(N, C)``, with ``C`` at most 16.

    Returns:
        ``(N, 2**(C-1))`` coordinates.

    Example:
        >>> embedding.l1_to_linf([[3, -4]]).tolist()  # 3 - 4 and 3 + 4
        [[-1.0, 7.0]]
    """
    vectors = as_vectors(points)
    if (channels := vectors.shape[1]) > 16:
        raise ValueError(f"points must have at most 16 coordinates, got {channels}.")
    signs = np.array([(1, *rest) for rest in itertools.product((1, -1), repeat=channels - 1)])
    return convert_like(vectors @ signs.T, points)


def emd_to_l1(clouds: Array, side: int, seed: Seed = 0) -> sparse.csr_array:
    r"""Embed the EMD of planar clouds into :math:`\ell_1`, with a randomly shifted quadtree.

    The levels are grids with cells of side 1, 2, 4, …, all with one random translation. Each cell
    is a coordinate: its side times the fraction of the cloud that it contains. With ``side``
    rounded up to :math:`\Delta = 2^L`, the distance is always at least EMD / √2, and in expectation
    at most :math:`2\sqrt2 (L + 1)` EMD (Charikar, 2002; Indyk and Thaper, 2003).

    Args:
        clouds: ``(B, N, 2)`` or ``(N, 2)`` integers from 0 to ``side - 1``.
        side: The size of the grid, at most :math:`2^{24}`.
        seed: Determines the translation. Vectors are comparable only if their ``side`` and
            ``seed`` are equal.

    Returns:
        A ``(B, cells)`` SciPy sparse array, which :func:`distance_table` accepts.

    Example:
        >>> vector = embedding.emd_to_l1([[3, 1]], side=4)  # one point, so one cell per level
        >>> sorted(vector.data.tolist())
        [1.0, 2.0, 4.0]
    """
    points = as_numpy(clouds, float)
    points = points[None] if points.ndim == 2 else points
    if points.ndim != 3 or points.shape[2] != 2 or points.size == 0:
        raise ValueError(f"clouds must have shape (N, 2) or (B, N, 2), got {points.shape}.")
    if not 1 <= side <= 2**24 or not ((points >= 0) & (points < side) & (points % 1 == 0)).all():
        raise ValueError(f"clouds must be integers from 0 to {side - 1}, and side at most 2^24.")
    (batch_size, point_count, _), depth = points.shape, (int(side) - 1).bit_length()
    translation = torch.randint(2**depth, (2,), generator=as_generator(seed)).numpy()

    levels, cell_count = [], 0
    for level in range(depth + 1):
        width, cells = 2 ** (depth + 1 - level), (points.astype(np.int64) + translation) >> level
        levels.append(cell_count + cells[..., 0] * width + cells[..., 1])
        cell_count += width**2
    weights = 2.0 ** np.arange(depth + 1)[:, None, None] / point_count
    arrays = np.broadcast_arrays(weights, np.arange(batch_size)[:, None], np.stack(levels))
    values, rows, columns = (array.ravel() for array in arrays)
    return sparse.csr_array((values, (rows, columns)), (batch_size, cell_count))
