"""Entropy-regularised optimal transport, by Sinkhorn's algorithm in the log domain."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from course_lib.kernels.dispatch import dispatch_to_kernel, is_tracing

from ._arrays import Array, InputFormat, as_floats, check_count, check_positive


class Transport(NamedTuple):
    """A transport plan between ``N`` rows and ``M`` columns.

    Attributes:
        plan: ``(N, M)`` or ``(B, N, M)``: the mass moved from each row to each column.
        log_plan: Its logarithm, accurate even where the plan underflows.
        cost: A scalar, or ``(B,)``: the sum of the plan times the costs, without the entropy.
        marginal_error: A scalar, or ``(B,)``: the absolute error of the row sums, as a fraction of
            the total mass. The column sums are exact.

    Example:
        >>> transport = geometry.sinkhorn([[1, 3]], epsilon=1)  # one row supplies both columns
        >>> transport.plan.round(3).tolist(), float(transport.cost.round(3))
        ([[0.5, 0.5]], 2.0)
    """

    plan: Array
    log_plan: Array
    cost: Array
    marginal_error: Array


def sinkhorn(
    costs: Array,
    epsilon: float,
    row_mass: Array | None = None,
    column_mass: Array | None = None,
    *,
    iterations: int = 2000,
    tolerance: float | None = 1e-3,
) -> Transport:
    r"""Find the plan that minimises :math:`\sum_{ij} T_{ij} (D_{ij} + \epsilon \log T_{ij})`.

    It has the form :math:`\log T_{ij} = u_i + v_j - D_{ij} / \epsilon`. Each iteration sets
    :math:`u` so that the rows sum to their marginals, and then :math:`v` for the columns.

    Args:
        costs: ``(N, M)`` or ``(B, N, M)`` cost matrix, as from :func:`pairwise_distances`.
        epsilon: The regularisation weight, in the unit of the costs. A smaller one gives a
            sharper plan, and needs more iterations.
        row_mass: ``(N,)`` or ``(B, N)`` row marginals; by default ``1 / N`` each. A mass of zero
            marks padding.
        column_mass: ``(M,)`` or ``(B, M)`` column marginals, with the same total.
        iterations: The maximum number of iterations.
        tolerance: Stop at this marginal error, and warn if it is not reached. ``None`` runs
            exactly ``iterations``, which ``torch.vmap`` and ``torch.export`` require.

    Returns:
        The ``(N, M)`` or ``(B, N, M)`` plan, and its cost. Both are differentiable in ``costs``.

    Example:
        >>> geometry.sinkhorn([[0, 1], [1, 0]], epsilon=0.1).plan.round(3).tolist()
        [[0.5, 0.0], [0.0, 0.5]]
    """
    matrix, input_format = _as_cost_matrices(costs)
    check_positive(epsilon, "epsilon")
    rows = _as_marginals(row_mass, matrix, 1, "row_mass")
    columns = _as_marginals(column_mass, matrix, 2, "column_mass")
    total = rows.sum(dim=(1, 2))
    if not (is_tracing() or torch.allclose(total, columns.sum(dim=(1, 2)), rtol=1e-4, atol=0)):
        raise ValueError("row_mass and column_mass must have the same total. Rescale one of them.")

    # A constant added to a row or a column does not change the plan. Removing it saves precision.
    reduced = matrix - matrix.detach().amin(dim=2, keepdim=True)
    scores = (reduced.detach().amin(dim=1, keepdim=True) - reduced) / epsilon
    log_rows, log_columns = rows.log(), columns.log()
    logsumexp = make_logsumexp(scores)
    log_row_sums = logsumexp(log_columns, 2)
    for step in range(check_count(iterations, "iterations")):
        u = log_rows - log_row_sums  # (B, N, 1)
        v = log_columns - logsumexp(u, 1)  # (B, 1, M)
        log_row_sums = logsumexp(v, 2)
        error = ((u + log_row_sums).exp() - rows).detach().abs().sum(dim=(1, 2)) / total
        if tolerance is not None and step % 5 == 0 and error.max() <= tolerance:
            break
    if tolerance is not None and error.max() > tolerance:
        message = f"Sinkhorn's marginal error is {error.max():.2g} after {iterations} iterations."
        warnings.warn(f"{message} Increase epsilon or iterations.", stacklevel=2)
    log_plan = scores + u + v
    plan = log_plan.exp()
    cost = (plan * matrix).sum(dim=(1, 2))
    return Transport(*map(input_format.restore, (plan, log_plan, cost, error)))


@dispatch_to_kernel
def make_logsumexp(scores: Tensor) -> Callable[[Tensor, int], Tensor]:
    """Return the reduction that each iteration applies to the ``(B, N, M)`` ``scores``."""
    return lambda offsets, dim: (scores + offsets).logsumexp(dim, keepdim=True)


def _as_cost_matrices(costs: Array) -> tuple[Tensor, InputFormat]:
    matrix = as_floats(costs)
    if 0 in (shape := tuple(matrix.shape)) or matrix.ndim not in (2, 3):
        raise ValueError(f"costs must be a non-empty (N, M) or (B, N, M), got {shape}.")
    if not (is_tracing() or matrix.isfinite().all()):
        raise ValueError(f"costs{(~matrix.isfinite()).nonzero()[0].tolist()} is NaN or infinite.")
    input_format = InputFormat(not isinstance(costs, Tensor), is_batch=matrix.ndim == 3)
    return (matrix if input_format.is_batch else matrix[None]), input_format


def _as_marginals(values: Array | None, costs: Tensor, dim: int, name: str) -> Tensor:
    """Validate the masses along ``dim`` of ``(B, N, M)`` costs, and reshape them to broadcast."""
    batch_size, size = costs.shape[0], costs.shape[dim]
    masses = costs.new_full((size,), 1 / size) if values is None else as_floats(values).to(costs)
    is_valid = masses.isfinite().all() & (masses >= 0).all() & (masses.sum(dim=-1) > 0).all()
    if masses.shape not in ((size,), (batch_size, size)) or not (is_tracing() or is_valid):
        raise ValueError(f"{name} must be {size} non-negative numbers with a positive sum.")
    return masses.detach().expand(batch_size, size).unsqueeze(3 - dim)
