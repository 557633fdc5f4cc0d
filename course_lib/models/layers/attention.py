"""The Point Transformer layer: vector attention over each point's nearest neighbours."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from course_lib.geometry import gather
from course_lib.kernels.dispatch import dispatch_to_kernel

from .edges import Edges
from .mlp import SharedLayer, apply_batch_norm

POSITIONS = ("both", "attention", "value", "none")


class VectorAttention(nn.Module):
    r"""Attention with a softmax over the neighbours, separately for each channel.

    .. math::
        y_i = \sum_{j \in \mathcal N(i)}
        \operatorname{softmax}_j \bigl(\gamma(\varphi(f_i) - \psi(f_j) + \delta_{ij})\bigr)
        \odot (\alpha(f_j) + \delta_{ij}), \qquad \delta_{ij} = \theta(p_j - p_i)

    ``position``, ``softmax`` and ``vector`` select the paper's ablations.

    Args:
        channels: The input and output width.
        shared: How many channels share each weight, as in the authors' code.
        position: Where :math:`\delta` is added: ``"both"``, ``"attention"``, ``"value"``
            or ``"none"``.
        softmax: If false, the scores, divided by ``k``, are the weights.
        vector: If false, one scaled dot product weights all the channels of a neighbour.
    """

    def __init__(
        self,
        channels: int,
        shared: int = 8,
        position: str = "both",
        softmax: bool = True,
        vector: bool = True,
    ) -> None:
        super().__init__()
        if position not in POSITIONS:
            raise ValueError(f"position must be one of {POSITIONS}, got {position!r}.")
        if channels % shared:
            raise ValueError(f"channels must be a multiple of shared={shared}, got {channels}.")
        self.position, self.softmax = position, softmax
        self.query, self.key, self.value = (nn.Linear(channels, channels, False) for _ in range(3))
        self.theta = PositionEncoding(channels) if position != "none" else None
        self.gamma = Scorer(channels, channels // shared, bias=not softmax) if vector else None

    @dispatch_to_kernel
    def forward(self, features: Tensor, neighbours: Tensor, offsets: Tensor) -> Tensor:
        """Compute :math:`y_i`.

        Args:
            features: ``(B, N, channels)`` point features.
            neighbours: ``(B, N, k)`` indices into the ``N`` points.
            offsets: ``(B, N, k, 3)`` offsets :math:`p_j - p_i`.

        Returns:
            ``(B, N, channels)`` features.
        """
        delta = None if self.theta is None else self.theta(offsets)  # (B, N, k, C)
        weights = self._compute_weights(features, neighbours, delta)  # (B, N, k, C / shared)
        values = gather(self.value(features), neighbours)  # (B, N, k, C)
        if self.position in ("both", "value"):
            values = values + delta
        return (weights.tile(values.shape[-1] // weights.shape[-1]) * values).sum(dim=2)

    def _compute_weights(self, features: Tensor, neighbours: Tensor, delta: Any) -> Tensor:
        queries, keys = self.query(features)[:, :, None], gather(self.key(features), neighbours)
        delta = delta if self.position in ("both", "attention") else 0
        if self.gamma is not None:
            scores = self.gamma(queries - keys + delta)
        else:
            scores = (keys + delta) @ queries.mT / math.sqrt(keys.shape[-1])
        return scores.softmax(dim=2) if self.softmax else scores / neighbours.shape[-1]

    def values_and_weights(
        self, features: Tensor, neighbours: Tensor, offsets: Tensor
    ) -> tuple[Edges, Tensor]:
        """Compute the two factors of the sum, for inspection.

        Args:
            features: ``(B, N, channels)`` point features.
            neighbours: ``(B, N, k)`` indices into the ``N`` points.
            offsets: ``(B, N, k, 3)`` offsets.

        Returns:
            The values as :class:`Edges`, and ``(B, N, k, channels / shared)`` attention weights.
        """
        delta = None if self.theta is None else self.theta(offsets)
        values = Edges(neighbours, self.value(features))
        if self.position in ("both", "value"):
            identity = torch.eye(features.shape[-1]).to(features)
            values = values._replace(offsets=delta, offset_weight=identity)
        return values, self._compute_weights(features, neighbours, delta)


class PositionEncoding(nn.Module):
    r"""The MLP :math:`\theta`. As in the authors' code, it has three hidden units.

    Args:
        channels: The output width.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Linear(3, 3, bias=False)
        self.norm = nn.BatchNorm1d(3)
        self.last = nn.Linear(3, channels, bias=False)

    def forward(self, offsets: Tensor) -> Tensor:
        r"""Compute :math:`\delta_{ij} = \theta(p_j - p_i)`.

        Args:
            offsets: ``(..., 3)`` offsets.

        Returns:
            ``(..., channels)`` position encodings.
        """
        return self.last(apply_batch_norm(self.norm, self.first(offsets)).relu())


class Scorer(nn.Module):
    r"""The MLP :math:`\gamma`: BatchNorm, ReLU and two layers.

    Args:
        channels: The input width.
        score_count: The number of scores on each edge.
        bias: Whether the last layer has a bias, which a softmax would cancel.
    """

    def __init__(self, channels: int, score_count: int, bias: bool) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(channels)
        self.hidden = SharedLayer(channels, score_count)
        self.last = nn.Linear(score_count, score_count, bias)

    def forward(self, relations: Tensor) -> Tensor:
        r"""Compute the attention scores.

        Args:
            relations: ``(..., channels)`` values of :math:`\varphi(f_i) - \psi(f_j) + \delta_{ij}`.

        Returns:
            ``(..., score_count)`` scores.
        """
        return self.last(self.hidden(apply_batch_norm(self.norm, relations).relu()))


class TransformerBlock(nn.Module):
    """A residual block: linear map, :class:`VectorAttention`, linear map.

    Args:
        channels: The input and output width.
        **options: Arguments of :class:`VectorAttention`.
    """

    def __init__(self, channels: int, **options: Any) -> None:
        super().__init__()
        self.before = SharedLayer(channels, channels)
        self.attention = VectorAttention(channels, **options)
        self.norm = nn.BatchNorm1d(channels)
        self.after = nn.Linear(channels, channels, bias=False)
        self.last_norm = nn.BatchNorm1d(channels)

    @dispatch_to_kernel
    def forward(self, features: Tensor, neighbours: Tensor, offsets: Tensor) -> Tensor:
        """Add the block's update to its input.

        Args:
            features: ``(B, N, channels)`` point features.
            neighbours: ``(B, N, k)`` indices into the ``N`` points.
            offsets: ``(B, N, k, 3)`` offsets.

        Returns:
            ``(B, N, channels)`` features.
        """
        update = self.attention(self.before(features), neighbours, offsets)
        update = self.after(apply_batch_norm(self.norm, update).relu())
        return (features + apply_batch_norm(self.last_norm, update)).relu()
