"""Operations on the edges from each centre to its neighbours, in factorised form.

There are ``k`` times as many edges as points, so a local network spends most of its time here.
A GPU runs these functions as written. A CPU has loops that never store the edges.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..dispatch import dispatch_to_kernel
from .linear import apply_linear
from .normalising import normalise_and_activate


class Edges(NamedTuple):
    r"""A value :math:`e_{ij} = u_j + v_i + \Theta\, d_{ij}` on each edge, stored as its terms.

    A linear map of a neighbour's feature, its centre's feature and their offset has this form.
    The first two terms are then computed once for each point, not once for each edge.

    Attributes:
        indices: ``(B, M, k)`` neighbours of each of ``M`` centres.
        of_neighbour: ``(B, N, C)`` neighbour terms :math:`u`.
        of_centre: ``(B, M, C)`` centre terms :math:`v`, or None.
        offsets: ``(B, M, k, D)`` offsets :math:`d`, or None.
        offset_weight: The ``(C, D)`` matrix :math:`\Theta`, or None.
    """

    indices: Tensor
    of_neighbour: Tensor
    of_centre: Tensor | None = None
    offsets: Tensor | None = None
    offset_weight: Tensor | None = None

    def values(self) -> Tensor:
        """Materialise the edges.

        Returns:
            ``(B, M, k, C)`` values :math:`e_{ij}`.
        """
        indices = self.indices.flatten(1)[..., None].expand(-1, -1, self.of_neighbour.shape[-1])
        values = self.of_neighbour.gather(1, indices.long()).unflatten(1, self.indices.shape[1:])
        if self.of_centre is not None:
            values = values + self.of_centre[:, :, None]
        if self.offsets is not None and self.offset_weight is not None:
            values = values + apply_linear(self.offsets, self.offset_weight)
        return values


@dispatch_to_kernel
def activate_edges(edges: Edges, norm: Any, leak: float) -> Tensor:
    """Apply BatchNorm and ReLU to every edge, for ``(B, M, k, C)`` values."""
    return normalise_and_activate(edges.values(), norm, leak)


@dispatch_to_kernel
def max_over_edges(edges: Edges, norm: Any, leak: float) -> Tensor:
    """Compute each centre's maximum of :func:`activate_edges`, ``(B, M, C)``."""
    return activate_edges(edges, norm, leak).amax(dim=2)


@dispatch_to_kernel
def sum_over_edges(edges: Edges, weights: Tensor) -> Tensor:
    """Sum each centre's edges with ``(B, M, k, G)`` weights. Channel ``c`` takes ``c % G``."""
    values = edges.values().unflatten(-1, (-1, weights.shape[-1]))  # (B, M, k, C / G, G)
    return (values * weights[..., None, :]).sum(dim=2).flatten(2)


def average_neighbours(features: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """Compute the weighted mean without gathering the features."""
    return sum_over_edges(Edges(indices, features), weights[..., None])


def compute_offsets(points: Tensor, centres: Tensor, indices: Tensor) -> Tensor:
    """Give x, y and z a plane each in memory, since a CPU is slow on rows of three numbers."""
    planes = torch.gather(points.mT, 2, indices.flatten(1)[:, None].expand(-1, points.shape[2], -1))
    return (planes.unflatten(2, indices.shape[1:]) - centres.mT[..., None]).movedim(1, -1)
