"""Shared MLPs: the same weights applied to every point. Channels come last everywhere."""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from course_lib.kernels.dispatch import dispatch_to_kernel

POOLINGS = ("max", "mean", "sum", "max and mean")


def apply_batch_norm(norm: nn.Module, features: Tensor) -> Tensor:
    """Normalise each channel over all points of all clouds.

    Args:
        norm: A ``BatchNorm1d``.
        features: ``(..., C)`` features.

    Returns:
        ``(..., C)`` features.
    """
    return norm(features.reshape(-1, features.shape[-1])).view(features.shape)


@dispatch_to_kernel
def concatenate_channels(*parts: Tensor) -> Tensor:
    """Concatenate features.

    Args:
        *parts: ``(..., C_i)`` features.

    Returns:
        ``(..., sum(C_i))`` features.
    """
    return torch.cat(parts, dim=-1)


@dispatch_to_kernel
def apply_with_global_feature(layer: nn.Module, local: Tensor, summary: Tensor) -> Tensor:
    """Apply a layer to :math:`[f_i, g]`, each point's feature concatenated with its cloud's.

    Args:
        layer: A layer with ``C + G`` input channels.
        local: ``(B, N, C)`` point features.
        summary: ``(B, G)`` global features.

    Returns:
        ``(B, N, C_out)`` features.
    """
    return layer(torch.cat([local, summary[:, None].expand(-1, local.shape[1], -1)], dim=-1))


class SharedLayer(nn.Module):
    """One layer of a shared MLP. It has no bias, which BatchNorm would subtract again.

    Args:
        in_channels: The input width.
        out_channels: The output width.
        leak: The negative slope of the leaky ReLU, or 0 for a ReLU.
    """

    def __init__(self, in_channels: int, out_channels: int, leak: float = 0.0) -> None:
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels, bias=False)
        self.norm = nn.BatchNorm1d(out_channels)
        self.leak = leak

    @dispatch_to_kernel
    def forward(self, features: Tensor) -> Tensor:
        r"""Compute :math:`\mathrm{ReLU}(\mathrm{BN}(W f_i))`.

        Args:
            features: ``(..., in_channels)`` features.

        Returns:
            ``(..., out_channels)`` features.
        """
        return self.activate(self.linear(features))

    def activate(self, mapped: Tensor) -> Tensor:
        """Apply BatchNorm and ReLU alone.

        Args:
            mapped: ``(..., out_channels)`` outputs of the linear map.

        Returns:
            ``(..., out_channels)`` features.
        """
        return F.leaky_relu(apply_batch_norm(self.norm, mapped), self.leak)

    def with_summary(self, local: Tensor, summary: Tensor) -> Tensor:
        """Apply the layer to each point's feature concatenated with the global feature.

        Args:
            local: ``(B, N, C)`` point features.
            summary: ``(B, in_channels - C)`` global features.

        Returns:
            ``(B, N, out_channels)`` features.
        """
        return apply_with_global_feature(self, local, summary)

    @dispatch_to_kernel
    def max_over_points(self, features: Tensor) -> Tensor:
        """Apply the layer, and then max pooling.

        Args:
            features: ``(..., N, in_channels)`` features.

        Returns:
            ``(..., out_channels)`` maxima over the ``N`` points.
        """
        return self(features).amax(dim=-2)


def shared_mlp(in_channels: int, widths: Sequence[int], leak: float = 0.0) -> nn.Sequential:
    """Build a shared MLP.

    Args:
        in_channels: The input width.
        widths: The output width of each :class:`SharedLayer`.
        leak: The negative slope of the ReLUs.

    Returns:
        A module from ``(..., in_channels)`` to ``(..., widths[-1])``.
    """
    sizes = itertools.pairwise([in_channels, *widths])
    return nn.Sequential(*(SharedLayer(*size, leak) for size in sizes))


class MLPHead(nn.Sequential):
    """The sequence of layers that :func:`build_head` returns."""

    @dispatch_to_kernel
    def forward(self, features: Tensor) -> Tensor:
        """Apply the layers in order.

        Args:
            features: ``(..., in_channels)`` features.

        Returns:
            ``(..., class_count)`` logits.
        """
        return super().forward(features)


def build_head(
    in_channels: int, widths: Sequence[int], class_count: int, dropout: float, leak: float = 0.0
) -> MLPHead:
    """Build hidden layers, each followed by dropout, and a last linear map.

    Args:
        in_channels: The input width.
        widths: The hidden widths.
        class_count: The number of logits.
        dropout: The dropout probability.
        leak: The negative slope of the ReLUs.

    Returns:
        A module from ``(..., in_channels)`` to ``(..., class_count)``.
    """
    layers = shared_mlp(in_channels, widths, leak)
    hidden = (module for layer in layers for module in (layer, nn.Dropout(dropout)))
    return MLPHead(*hidden, nn.Linear([in_channels, *widths][-1], class_count))


class PooledMLP(nn.Module):
    """A set function: a shared MLP :math:`h`, and pooling over the points in each channel.

    Args:
        in_channels: The input width.
        widths: The widths of :math:`h`.
        pooling: ``"max"``, ``"mean"``, ``"sum"``, or ``"max and mean"`` to concatenate the two.
        leak: The negative slope of the ReLUs.

    Attributes:
        out_channels: The output width.
    """

    def __init__(
        self, in_channels: int, widths: Sequence[int], pooling: str = "max", leak: float = 0.0
    ) -> None:
        super().__init__()
        if pooling not in POOLINGS:
            raise ValueError(f"pooling must be one of {POOLINGS}, got {pooling!r}.")
        self.pooling = pooling
        self.hidden = shared_mlp(in_channels, widths[:-1], leak)
        self.last = SharedLayer([in_channels, *widths][-2], widths[-1], leak)
        self.out_channels = widths[-1] * (2 if pooling == "max and mean" else 1)

    @dispatch_to_kernel
    def forward(self, features: Tensor) -> Tensor:
        r"""Compute :math:`\mathrm{pool}_i\, h(f_i)`.

        Args:
            features: ``(B, N, in_channels)`` point features.

        Returns:
            ``(B, out_channels)`` global features.
        """
        features = self.point_features(features)
        if self.pooling == "max":
            return features.amax(dim=-2)
        if self.pooling == "max and mean":
            return torch.cat([features.amax(dim=-2), features.mean(dim=-2)], dim=-1)
        return features.mean(dim=-2) if self.pooling == "mean" else features.sum(dim=-2)

    def point_features(self, features: Tensor) -> Tensor:
        """Compute :math:`h(f_i)` for every point, before pooling.

        Args:
            features: ``(B, N, in_channels)`` point features.

        Returns:
            ``(B, N, widths[-1])`` features.
        """
        return self.last(self.hidden(features))
