"""Procrustes alignment of two point configurations."""

from typing import NamedTuple

import numpy as np

from course_lib.geometry import Array
from course_lib.geometry._arrays import convert_like

from ._validation import as_vectors


class Alignment(NamedTuple):
    """A similarity transform, and the points that it aligns.

    Attributes:
        points: ``(N, C)`` aligned points, equal to ``scale * original @ rotation + shift``.
        rotation: ``(C, C)`` orthogonal matrix, which multiplies row vectors from the right.
        scale: The scale factor.
        shift: ``(C,)`` translation.
        error: The root mean square distance from the aligned points to their targets.

    Example:
        >>> alignment = embedding.procrustes([[0], [2]], [[5], [9]], scale=True)
        >>> alignment.scale, alignment.shift.tolist(), alignment.error
        (2.0, [5.0], 0.0)
    """

    points: Array
    rotation: Array
    scale: float
    shift: Array
    error: float


def procrustes(
    points: Array, target: Array, *, scale: bool = False, reflect: bool = True
) -> Alignment:
    r"""Align points to their corresponding targets by least squares (orthogonal Procrustes).

    With both centred and :math:`X^\top Y = U \Sigma V^\top`, the best rotation is :math:`U V^\top`.

    Args:
        points: ``(N, C)`` points to transform.
        target: ``(N, C)`` points. Row ``i`` corresponds to row ``i`` of ``points``.
        scale: Whether to fit a scale factor as well.
        reflect: Whether to allow a reflection, as MDS requires: distances do not determine it.

    Returns:
        The ``(N, C)`` aligned points, the transform and its error.

    Example:
        >>> embedding.procrustes([[0, 0], [2, 0]], [[5, 5], [5, 7]]).points.round(3).tolist()
        [[5.0, 5.0], [5.0, 7.0]]
    """
    source, target = as_vectors(points), as_vectors(target, "target")
    if source.shape != target.shape:
        raise ValueError(f"target must have shape {source.shape}, got {target.shape}.")
    x, y = source - source.mean(axis=0), target - target.mean(axis=0)
    u, sigma, v_transposed = np.linalg.svd(x.T @ y)
    if not reflect and np.linalg.det(u @ v_transposed) < 0:  # flip the least singular direction
        u[:, -1], sigma[-1] = -u[:, -1], -sigma[-1]
    rotation = u @ v_transposed
    factor = float(sigma.sum() / (x**2).sum()) if scale and x.any() else 1.0
    shift = convert_like(target.mean(axis=0) - factor * source.mean(axis=0) @ rotation, points)
    centred = factor * x @ rotation
    error = float(np.sqrt(((centred - y) ** 2).sum(axis=1).mean()))
    aligned = convert_like(centred + target.mean(axis=0), points)
    return Alignment(aligned, convert_like(rotation, points), factor, shift, error)
