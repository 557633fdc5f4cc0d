"""The repeated log-sum-exp of Sinkhorn's algorithm, in torch operations that run on any device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def make_logsumexp(scores: Tensor) -> Callable[[Tensor, int], Tensor]:
    """Return the reference's function, in memory that barely grows with the number of calls.

    If no ``exp(score)`` underflows in float64, they are computed once, and each call is a
    matrix-vector product. ``scores`` must not exceed 0.
    """
    if scores.detach().amin() < -300:
        return lambda offsets, dim: _LogSumExp.apply(scores, offsets, dim)
    exponentials = scores.double().exp()

    def logsumexp(offsets: Tensor, dim: int) -> Tensor:
        maximum = offsets.detach().amax(dim=dim, keepdim=True)
        factors = (offsets - maximum).double().exp().mT
        sums = exponentials @ factors if dim == 2 else factors @ exponentials
        return sums.log().to(scores.dtype) + maximum

    return logsumexp


class _LogSumExp(torch.autograd.Function):
    """Saves two vectors per call and recomputes ``scores + offsets``, which autograd would save."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, offsets: Tensor, dim: int) -> Tensor:
        terms = scores + offsets
        maximum = terms.amax(dim=dim, keepdim=True)
        result = _exp_(terms.sub_(maximum)).sum(dim=dim, keepdim=True).log_() + maximum
        ctx.save_for_backward(scores, offsets, result)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        scores, offsets, result = ctx.saved_tensors
        gradient = _exp_(scores + offsets - result) * gradients[0]
        return gradient, gradient.sum_to_size(offsets.shape), None


def _exp_(values: Tensor) -> Tensor:
    """Exponentiate in place. Terms below exp(-60) change no sum, and are slow to compute."""
    return values.clamp_(min=-60).exp_()
