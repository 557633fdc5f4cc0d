"""Dropout whose mask is a hash of each entry's index, many times faster than torch's on a CPU.

An entry is dropped if its 32-bit hash is below ``p * 2**32``, so the rate is that of
``nn.Dropout``. The hash's key comes from torch's generator, and is all that backward needs.
"""

from typing import Any

import numpy as np
import torch
from numba import uint32
from torch import Tensor

from ...gradients import needs_reference_gradient
from ..compilation import kernel
from .arrays import as_array


def apply_dropout(dropout: Any, values: Tensor) -> Tensor:
    """Apply an ``nn.Dropout`` that is in training mode."""
    key = torch.randint(2**32, (2,), device="cpu").tolist()
    # bfloat16 goes through float32, so that a seed gives the same mask in every precision.
    promoted = values.to(torch.promote_types(values.dtype, torch.float32))
    return _Dropout.apply(promoted, dropout.p, key).to(values.dtype)


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, rate: float, key: list[int]) -> Tensor:
        ctx.rate, ctx.key = rate, key
        return _mask_values(values, rate, key)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (gradient,) = gradients
        if needs_reference_gradient(gradient):
            ones = torch.ones(gradient.shape, dtype=gradient.dtype)
            return gradient * _mask_values(ones, ctx.rate, ctx.key), None, None
        return _mask_values(gradient, ctx.rate, ctx.key), None, None


def _mask_values(values: Tensor, rate: float, key: list[int]) -> Tensor:
    output, entries = values.new_empty(values.shape), as_array(values).ravel()
    scale, threshold = entries.dtype.type(1 / (1 - rate)), np.uint32(int(rate * 2**32))
    _mask_entries(entries, scale, threshold, np.array(key, np.uint32), as_array(output).ravel())
    return output


@kernel
def _mask_entries(values: Any, scale: Any, threshold: Any, key: Any, output: Any) -> None:
    """The hash is MurmurHash3's finaliser, keyed. Each cast keeps numba to 32-bit vector lanes."""
    offset, salt = key[0], key[1]
    for index in range(len(values)):
        bits = uint32(uint32(index) + offset)
        bits = uint32(uint32(bits ^ uint32(bits >> uint32(16))) * uint32(0x85EBCA6B))
        bits = uint32(uint32(bits ^ uint32(bits >> uint32(13)) ^ salt) * uint32(0xC2B2AE35))
        output[index] = values[index] * (scale if bits >= threshold else values.dtype.type(0))
