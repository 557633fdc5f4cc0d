"""Graph attention: GAT (Veličković et al., ICLR 2018) and GATv2 (Brody et al., ICLR 2022)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from course_lib.kernels.dispatch import dispatch_to_kernel

from .layers import message_passing as graph
from .network import Network

NEGATIVE_SLOPE = 0.2


class GraphAttention(nn.Module):
    r"""The GAT layer. In each head, with :math:`i \in \mathcal N(i)`,

    .. math:: x_i' = b + \sum_{j \in \mathcal N(i)} \operatorname{softmax}_j(s_{ij})\, v_j,
              \qquad v_j = x_j W.

    The two versions differ in the score, and so in whether two target nodes can rank the same
    neighbours differently:

    .. math:: s_{ij} = \mathrm{LeakyReLU}(u \cdot v_i + w \cdot v_j) \qquad \text{or} \qquad
              s_{ij} = w \cdot \mathrm{LeakyReLU}(x_i W' + v_j).

    Args:
        in_channels: The input width.
        out_channels: The output width of each head.
        heads: The number of heads.
        dropout: The dropout probability of the input, the attention weights and the values, as in
            the GAT authors' code.
        version: 1 for GAT, or 2 for GATv2.

    Attributes:
        for_listener: ``(heads, out_channels)`` vectors :math:`u` of the target node, in version 1.
        for_neighbour: ``(heads, out_channels)`` vectors :math:`w`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        dropout: float = 0.0,
        version: int = 1,
    ) -> None:
        super().__init__()
        if version not in (1, 2):
            raise ValueError(f"version must be 1 or 2, got {version!r}.")
        self.heads, self.version, self.dropout_layer = heads, version, nn.Dropout(dropout)
        # For version 2 this holds W above W', so that one pass over the features gives both.
        self.linear = graph.build_node_linear(in_channels, version * heads * out_channels)
        self.for_neighbour = _build_attention_vectors(heads, out_channels)
        if version == 1:
            self.for_listener = _build_attention_vectors(heads, out_channels)
        self.bias = nn.Parameter(torch.zeros(heads * out_channels))

    @property
    def dropout(self) -> float:
        """The dropout probability."""
        return self.dropout_layer.p

    @dropout.setter
    def dropout(self, probability: float) -> None:
        self.dropout_layer.p = probability

    def forward(self, features: Tensor, edges: Tensor) -> Tensor:
        """Compute :math:`x_i'`.

        Args:
            features: ``(N, in_channels)`` node features, dense or sparse.
            edges: ``(E, 2)`` target and source indices.

        Returns:
            ``(N, heads * out_channels)`` features.
        """
        values, edges, weights = self._attend(features, edges)
        values = graph.apply_dropout(self.dropout_layer, values)
        weights = graph.apply_dropout(self.dropout_layer, weights)
        return graph.aggregate_unchecked(values, edges, weights) + self.bias

    def attention(self, features: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the attention weights.

        Args:
            features: ``(N, in_channels)`` node features, dense or sparse.
            edges: ``(E, 2)`` target and source indices.

        Returns:
            The ``(E', 2)`` edges of :func:`with_self_loops`, and their ``(E', heads)`` weights.
        """
        return self._attend(features, edges)[1:]

    def _attend(self, features: Tensor, edges: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        edges = graph.with_self_loops(edges, features.shape[0])
        values = graph.transform_nodes(self.linear, self.dropout_layer, features)
        if self.version == 1:
            targets = _compute_head_scores(values, self.for_listener)
            sources = _compute_head_scores(values, self.for_neighbour)
            scores = F.leaky_relu(graph.add_endpoints(targets, sources, edges), NEGATIVE_SLOPE)
        else:
            values, queries = values.chunk(2, dim=1)
            hidden = F.leaky_relu(graph.add_endpoints(queries, values, edges), NEGATIVE_SLOPE)
            scores = _compute_head_scores(hidden, self.for_neighbour)
        return values, edges, graph.normalise_scores(scores, edges, features.shape[0])


def _build_attention_vectors(heads: int, channels: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, channels)))


@dispatch_to_kernel
def _compute_head_scores(rows: Tensor, vectors: Tensor) -> Tensor:
    """``(N, H)`` dot products of ``(N, H * C)`` rows with each head's vector, ``(H, C)``."""
    return (rows.unflatten(1, vectors.shape) * vectors).sum(dim=2)


class GAT(Network):
    """A node classifier of two layers. The defaults are the paper's network for Cora.

    Args:
        feature_count: The width of the node features.
        class_count: The number of classes.
        width: The width of each head of the first layer.
        heads: The number of those heads. The second layer has one.
        dropout: The dropout probability.
        version: 1 for GAT, or 2 for GATv2.
    """

    takes = "a graph"

    def __init__(
        self,
        feature_count: int,
        class_count: int,
        width: int = 8,
        heads: int = 8,
        dropout: float = 0.6,
        version: int = 1,
    ) -> None:
        super().__init__()
        self.first = GraphAttention(feature_count, width, heads, dropout, version)
        self.last = GraphAttention(width * heads, class_count, 1, dropout, version)

    def forward(self, features: Tensor, edges: Tensor) -> Tensor:
        """Apply the two layers, with an ELU between them.

        Args:
            features: ``(N, feature_count)`` node features, dense or sparse.
            edges: ``(E, 2)`` target and source indices.

        Returns:
            ``(N, class_count)`` logits.
        """
        return self.last(F.elu(self.first(features, edges)), edges)

    def decayed(self) -> list[Tensor]:
        """List the parameters that get weight decay.

        Returns:
            All of them, as in the paper.
        """
        return list(self.parameters())
