"""Point Transformer's layers on factorised edges, and dot-product attention."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .edges import Edges, activate_edges, sum_over_edges
from .linear import apply_linear
from .mlp import apply_shared_layer
from .normalising import normalise_and_activate


def apply_vector_attention(
    layer: Any, features: Tensor, neighbours: Tensor, offsets: Tensor
) -> Tensor:
    """Keep δ as θ's hidden layer and last matrix, which are multiplied where δ is needed."""
    delta = () if layer.position == "none" else _factorise_position_encoding(layer.theta, offsets)
    score_delta = delta if layer.position in ("both", "attention") else ()
    value_delta = delta if layer.position in ("both", "value") else ()
    queries, keys = (apply_linear(features, each.weight) for each in (layer.query, layer.key))
    if (gamma := layer.gamma) is not None:
        hidden = activate_edges(Edges(neighbours, -keys, queries, *score_delta), gamma.norm, 0.0)
        hidden = apply_shared_layer(gamma.hidden, hidden)
        scores = apply_linear(hidden, gamma.last.weight, gamma.last.bias)
    else:
        edge_keys = Edges(neighbours, keys, None, *score_delta).values()
        scores = edge_keys @ queries[..., None] / math.sqrt(keys.shape[-1])
    scores = scores.to(offsets.dtype)
    weights = scores.softmax(dim=2) if layer.softmax else scores / neighbours.shape[-1]
    values = apply_linear(features, layer.value.weight)
    return sum_over_edges(Edges(neighbours, values, None, *value_delta), weights)


def _factorise_position_encoding(theta: Any, offsets: Tensor) -> tuple[Tensor, Tensor]:
    planes = offsets.movedim(-1, 1).flatten(2)  # (B, 3, N k): a CPU is slow on rows of three
    with torch.autocast(offsets.device.type, enabled=False):
        hidden = theta.norm(theta.first.weight.expand(len(planes), -1, -1).bmm(planes)).relu_()
    return hidden.unflatten(2, offsets.shape[1:3]).movedim(1, -1), theta.last.weight


def apply_transformer_block(
    block: Any, features: Tensor, neighbours: Tensor, offsets: Tensor
) -> Tensor:
    """Run the linear maps as convolutions, and the ReLUs in place."""
    update = apply_shared_layer(block.before, features)
    update = apply_vector_attention(block.attention, update, neighbours, offsets)
    update = apply_linear(normalise_and_activate(update, block.norm, 0.0), block.after.weight)
    return (features + block.last_norm(update.flatten(0, 1)).view(update.shape)).relu_()


def apply_attention(queries: Tensor, keys: Tensor, values: Tensor, prior: Tensor) -> Tensor:
    """Call torch's fused attention, which never stores the weights."""
    return F.scaled_dot_product_attention(queries, keys, values, prior.to(queries.dtype))
