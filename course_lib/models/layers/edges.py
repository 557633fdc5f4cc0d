"""A shared MLP on the edges from each centre to its neighbours."""

from collections.abc import Sequence
from typing import Any, cast

from torch import Tensor, nn

from course_lib.kernels.dispatch import dispatch_to_kernel
from course_lib.kernels.fused.edges import Edges

from .mlp import shared_mlp


class NeighbourhoodMLP(nn.Module):
    """A PointNet on each neighbourhood: a shared MLP :math:`h`, and max aggregation.

    Args:
        in_channels: The width of an edge's input.
        widths: The widths of :math:`h`.
        leak: The negative slope of the ReLUs.
    """

    def __init__(self, in_channels: int, widths: Sequence[int], leak: float = 0.0) -> None:
        super().__init__()
        self.layers = shared_mlp(in_channels, widths, leak)

    @property
    def weight(self) -> Tensor:
        """The first layer's ``(widths[0], in_channels)`` matrix."""
        return cast(Any, self.layers[0]).linear.weight

    @dispatch_to_kernel
    def forward(self, edges: Tensor | Edges) -> Tensor:
        r"""Compute :math:`\max_j h(e_{ij})`.

        Args:
            edges: ``(B, M, k, in_channels)`` inputs on the ``k`` edges of each of ``M`` centres,
                or :class:`Edges` that hold those inputs already multiplied by :attr:`weight`.

        Returns:
            ``(B, M, widths[-1])`` features.
        """
        return self.edge_features(edges).amax(dim=2)

    def edge_features(self, edges: Tensor | Edges, depth: int | None = None) -> Tensor:
        """Compute :math:`h(e_{ij})` on every edge, before aggregation.

        Args:
            edges: As for :meth:`forward`.
            depth: How many layers to apply, or None for all.

        Returns:
            ``(B, M, k, C)`` outputs of the last layer applied.
        """
        layers: Any = self.layers if depth is None else self.layers[:depth]
        if isinstance(edges, Edges):
            return layers[1:](layers[0].activate(edges.values()))
        return layers(edges)
