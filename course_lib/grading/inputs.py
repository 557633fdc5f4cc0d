"""Helpers that several problem sets share to build their cases and observations."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def double(rows: Any) -> Tensor:
    """Convert nested lists to a float64 tensor."""
    return torch.tensor(rows, dtype=torch.float64)


def convert_to_tensor(value: Any) -> Tensor:
    """Convert an answer's array, list or number to a tensor. A tensor is returned unchanged."""
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))


def random_points(count: int, channels: int, generator: torch.Generator) -> Tensor:
    """Draw ``(count, channels)`` standard normal float64 coordinates."""
    return torch.randn(count, channels, generator=generator, dtype=torch.float64)


def table_of(points: Tensor) -> Tensor:
    """Compute the ``(N, N)`` Euclidean distance matrix of ``(N, C)`` points."""
    return (points[:, None] - points[None]).norm(dim=2)


def random_graph(
    batch: int, count: int, channels: int, k: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Draw ``(B, N, C)`` features, and independent ``(B, N, k)`` distinct neighbour indices."""
    features = torch.randn(batch, count, channels, generator=generator)
    return features, torch.rand(batch, count, count, generator=generator).argsort()[..., :k]


def random_mlp(inputs: int, outputs: int, hidden: int = 8) -> nn.Sequential:
    """Build a two-layer MLP with weights of order 1 that depend only on its channel counts."""
    mlp = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))
    generator = torch.Generator().manual_seed(inputs + 100 * outputs)
    for weight in mlp.parameters():
        nn.init.normal_(weight, std=0.6, generator=generator)
    return mlp


def first_broken(properties: dict[str, Any]) -> dict[str, bool]:
    """Set all but the first false property to true, so that each fault has one signature."""
    violated = [name for name, holds in properties.items() if not holds]
    return {name: name not in violated[:1] for name in properties}
