"""BatchNorm as one scale and one shift for each channel, to be fused with other operations."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..dispatch import dispatch_to_kernel
from .linear import apply_linear


def apply_relu_(values: Tensor, leak: float) -> Tensor:
    """Apply ReLU in place, with the negative slope ``leak``."""
    return F.leaky_relu_(values, leak) if leak else values.relu_()


@dispatch_to_kernel
def normalise_and_activate(values: Tensor, norm: Any, leak: float) -> Tensor:
    """Apply a ``BatchNorm1d`` over all rows of ``(..., C)`` values, and then ReLU."""
    return apply_relu_(norm(values.reshape(-1, values.shape[-1])), leak).view(values.shape)


def fold_batch_norm(norm: Any, statistics: Any, row_count: int) -> tuple[Tensor, Tensor]:
    """Compute the ``scale`` and ``shift`` for which ``norm(x)`` is ``scale * x + shift``.

    In training, ``statistics`` holds the mean and variance of the ``row_count`` rows of ``x``, and
    the running statistics are updated as ``norm`` itself would update them.
    """
    mean, variance = statistics if norm.training else (norm.running_mean, norm.running_var)
    if norm.training and norm.track_running_stats:
        norm.num_batches_tracked.add_(1)
        momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean.detach(), momentum)
        norm.running_var.lerp_(variance.detach() * row_count / max(row_count - 1, 1), momentum)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale, norm.bias - mean * scale


def compute_output_statistics(weight: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the mean and variance of ``rows @ weight.T`` as W μ and diag(W Σ Wᵀ)."""
    with torch.autocast(rows.device.type, enabled=False):
        mean, covariance = (moment.to(weight.dtype) for moment in _Moments.apply(rows))
        return weight @ mean, ((weight @ covariance) * weight).sum(dim=1).clamp(min=0)


class _Moments(torch.autograd.Function):
    """Mean and covariance of rows. Autograd's own backward would take two products, not one."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        # BatchNorm's own routine reads low precision several times faster than ``mean`` does.
        mean = torch.batch_norm_update_stats(rows, None, None, 0.0)[0].to(rows.dtype)
        # Scaled before the product, whose sum would overflow in half precision.
        ctx.scale = len(rows) ** -0.5
        deviations = torch.add(-ctx.scale * mean, rows, alpha=ctx.scale)
        ctx.save_for_backward(rows, deviations)
        return mean, deviations.T @ deviations

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        (rows, deviations), (mean_gradient, covariance_gradient) = ctx.saved_tensors, gradients
        if torch.is_grad_enabled():  # a second derivative needs the dependence on ``rows``
            deviations = (rows - rows.mean(dim=0)) * ctx.scale
        symmetric = (covariance_gradient + covariance_gradient.T) * ctx.scale
        return apply_linear(deviations[None], symmetric, mean_gradient / len(rows))[0]
