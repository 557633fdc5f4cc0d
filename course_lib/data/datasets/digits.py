"""scikit-learn's handwritten digits, as the nodes of a kNN graph."""

import functools

import torch
from torch import Tensor

from course_lib import geometry

from ..graphs import Graph, undirected


def load_digits(split: str) -> Graph:
    """1,797 handwritten digits of 8×8 pixels, each connected to its 8 nearest neighbours.

    Two of each digit are for training and 300 are for validation.
    """
    features, edges, labels = _build_digit_graph()
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    train = torch.cat([order[labels[order] == digit][:2] for digit in range(10)])
    rest = order[~torch.isin(order, train)]
    nodes = {"train": train, "validation": rest[:300], "test": rest[300:]}[split]
    return Graph(features.clone(), edges.clone(), labels.clone(), tuple("0123456789"), nodes)


@functools.cache
def _build_digit_graph() -> tuple[Tensor, Tensor, Tensor]:
    from sklearn import datasets

    pixels, labels = map(torch.tensor, datasets.load_digits(return_X_y=True))
    # Squared distances are integers, so the fraction breaks their ties identically everywhere.
    squared = geometry.pairwise_distances(pixels, pixels).square().round()
    nearest = (squared + torch.arange(len(pixels)) / len(pixels)).topk(9, largest=False).indices
    targets = torch.arange(len(pixels))[:, None].expand_as(nearest)
    edges = undirected(torch.stack([targets, nearest], dim=2).flatten(0, 1))
    return pixels.float() / 16, edges, labels.long()
