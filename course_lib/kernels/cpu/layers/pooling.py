"""The gradient of a linear map followed by a maximum, which touches only the argmax rows."""

from typing import Any

import torch
from torch import Tensor

from ..compilation import kernel
from ..threads import parallel_for
from ..vector import LANES, load, multiply_add, splat, store
from .arrays import as_array

_CHUNK_COUNT = 16  # fixed, so that the sums do not depend on the number of threads


def backpropagate_maximum(
    features: Tensor, weight: Tensor, argmax: Tensor, gradient: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute the gradients with respect to ``features`` and ``weight`` in one pass."""
    feature_gradient = torch.empty(features.shape, dtype=features.dtype)
    weight_gradients = weight.new_zeros(_CHUNK_COUNT, *weight.shape)
    batched = [as_array(each) for each in (features, argmax, gradient, feature_gradient)]
    matrix, d_matrices, count = as_array(weight), as_array(weight_gradients), len(features)

    def run_chunks(start: int, stop: int) -> None:
        buffer = as_array(weight.new_zeros(features.shape[1], LANES))
        for chunk in range(start, stop):
            groups = slice(count * chunk // _CHUNK_COUNT, count * (chunk + 1) // _CHUNK_COUNT)
            _scatter(tuple(each[groups] for each in batched), matrix, d_matrices[chunk], buffer)

    parallel_for(run_chunks, _CHUNK_COUNT, cost=count * weight.numel())
    return feature_gradient, weight_gradients.sum(dim=0)


@kernel
def _scatter(batched: Any, weight: Any, d_weight: Any, buffer: Any) -> None:
    features, argmax, d_maxima, d_features = batched
    group_count, row_count, width = features.shape
    for group in range(group_count):
        for c in range(0, width, LANES):
            start = group * row_count * width + c
            for channel in range(len(weight)):
                d_maximum, row = splat(d_maxima[group, channel], weight), argmax[group, channel]
                index, feature = channel * width + c, load(features, start + row * width)
                d_row = multiply_add(d_maximum, load(weight, index), load(buffer, row * LANES))
                store(buffer, row * LANES, d_row)
                store(d_weight, index, multiply_add(d_maximum, feature, load(d_weight, index)))
            for row in range(row_count):
                store(d_features, start + row * width, load(buffer, row * LANES))
                store(buffer, row * LANES, splat(0, weight))
