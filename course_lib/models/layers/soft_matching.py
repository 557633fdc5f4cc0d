"""From a score matrix to a soft assignment with dustbins, and the loss on it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from course_lib import geometry


def dustbin_sinkhorn(
    scores: Tensor,
    dustbin: Tensor | float,
    real_rows: Tensor | None = None,
    real_columns: Tensor | None = None,
    iterations: int = 100,
) -> Tensor:
    """Compute a soft assignment in which any keypoint may go to a dustbin.

    The scores get one more row and column, filled with ``dustbin``. Sinkhorn's algorithm then
    makes each keypoint's row or column sum to 1, and each dustbin's to the number of keypoints
    of the other image.

    Args:
        scores: ``(B, N, M)`` matching scores.
        dustbin: The scalar score of staying unmatched.
        real_rows: ``(B, N)`` mask that is false for padding, which gets no mass.
        real_columns: The ``(B, M)`` mask of the columns.
        iterations: The number of Sinkhorn iterations.

    Returns:
        The ``(B, N + 1, M + 1)`` logarithm of the transport plan.
    """
    if scores.ndim != 3:
        raise ValueError(f"scores must have shape (B, N, M), got {tuple(scores.shape)}.")
    padded = F.pad(scores - dustbin, (0, 1, 0, 1))  # subtracting a constant changes no plan
    batch, n, m = scores.shape
    rows = padded.new_ones(batch, n) if real_rows is None else real_rows.to(padded)
    columns = padded.new_ones(batch, m) if real_columns is None else real_columns.to(padded)
    row_count, column_count = rows.sum(dim=1, keepdim=True), columns.sum(dim=1, keepdim=True)
    is_empty = row_count + column_count == 0  # two empty images: the dustbins exchange one unit
    row_mass = torch.cat([rows, column_count + is_empty], dim=1)
    column_mass = torch.cat([columns, row_count + is_empty], dim=1)
    return geometry.sinkhorn(
        -padded, 1.0, row_mass, column_mass, iterations=iterations, tolerance=None
    ).log_plan


def matching_loss(log_plan: Tensor, wanted: Tensor) -> Tensor:
    r"""Compute the negative log-likelihood, the mean of :math:`-\log T_{ij}` over the targets.

    Matches and dustbin entries are averaged separately and count half each, however few the
    matches are.

    Args:
        log_plan: ``(B, N + 1, M + 1)`` output of :func:`dustbin_sinkhorn`.
        wanted: The ground-truth mask of that shape: the true matches, and the dustbin entries
            of the unmatched keypoints.

    Returns:
        The scalar loss.
    """
    batch, i, j = wanted.nonzero(as_tuple=True)
    costs = -log_plan[batch, i, j]
    is_match = (i < wanted.shape[1] - 1) & (j < wanted.shape[2] - 1)
    means = [costs[group].sum() / group.sum().clamp(min=1) for group in (is_match, ~is_match)]
    return (means[0] + means[1]) / 2
