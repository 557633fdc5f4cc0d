"""The layers against PyTorch Geometric's, with the same weights and the same edges."""

import copy

import numpy as np
import pytest
import torch
from pyg import nn as pyg
from scipy.spatial import KDTree
from sklearn.neighbors import KNeighborsRegressor
from support.model_checks import randomise_norms
from torch import nn

from course_lib import models

BATCH, COUNT = 2, 60


@pytest.fixture
def points():
    return torch.rand(BATCH, COUNT, 3, dtype=torch.float64)


def find_edges(points, queries, k, radius=np.inf):
    """SciPy's neighbours as PyG's edge list, sources above targets."""
    pairs = []
    for b, (cloud, centres) in enumerate(zip(points, queries, strict=True)):
        indices = KDTree(cloud).query(centres, k, distance_upper_bound=radius)[1]
        for i, row in enumerate(indices):
            pairs += [(b * len(cloud) + j, b * len(centres) + i) for j in row if j < len(cloud)]
    return torch.tensor(pairs).T


def build_sequential(layers, reorder_columns=None):
    """A copy of the shared layers as torch's own, with the first one's inputs reordered."""
    layers = copy.deepcopy(list(layers))
    if reorder_columns is not None:
        layers[0].linear.weight.data = reorder_columns(layers[0].linear.weight.data)
    parts = [(layer.linear, layer.norm, nn.LeakyReLU(layer.leak)) for layer in layers]
    return nn.Sequential(*(part for group in parts for part in group))


def set_submodules(conv, **parts):
    """PyG's constructors reinitialise their submodules, so assign them afterwards."""
    for name, part in parts.items():
        setattr(conv, name, part)
    return conv


@pytest.mark.parametrize("widths", [(16,), (16, 32, 5)])
def test_set_abstraction_equals_pointnet_conv(each_path, points, widths):
    radius, features = 0.35, torch.randn(BATCH, COUNT, 4, dtype=torch.float64)
    # In eval mode: in training, BatchNorm also counts the padding, which PyG has none of.
    layer = randomise_norms(models.SetAbstraction(4, 10, [models.Scale(radius, 9, widths)])).eval()
    mlp = build_sequential(
        layer.mlps[0].layers, lambda w: torch.cat([w[:, 3:], w[:, :3] / radius], 1)
    )
    baseline = set_submodules(pyg.PointNetConv(add_self_loops=False), local_nn=mlp)
    centres, actual = layer(points, features)
    positions = points.flatten(0, 1), centres.flatten(0, 1)
    expected = baseline(
        (features.flatten(0, 1), None), positions, find_edges(points, centres, 9, radius)
    )
    torch.testing.assert_close(actual.flatten(0, 1), expected)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("aggregation", ["max", "mean"])
@pytest.mark.parametrize("widths", [(32,), (16, 7)])
def test_edgeconv_equals_pygs(each_path, widths, aggregation, training):
    features = torch.randn(BATCH, COUNT, 5, dtype=torch.float64)
    layer = randomise_norms(models.EdgeConv(5, widths, aggregation)).train(training)
    mlp = build_sequential(layer.mlp.layers, lambda w: w.roll(5, dims=1))  # PyG: [x_i, x_j - x_i]
    baseline = set_submodules(pyg.EdgeConv(nn.Identity(), aggregation), nn=mlp)
    expected = baseline(features.flatten(0, 1), find_edges(features, features, 6))
    actual = layer(features, models.knn_graph(features, 6))
    torch.testing.assert_close(actual.flatten(0, 1), expected)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shared", [1, 8])
def test_vector_attention_equals_point_transformer_conv(each_path, points, shared, training):
    features = torch.randn(BATCH, COUNT, 32, dtype=torch.float64)
    layer = randomise_norms(models.VectorAttention(32, shared)).train(training)
    clone = copy.deepcopy(layer)
    clone.theta.first.weight.data *= -1  # PyG's offset is the centre minus the neighbour
    repeat = nn.Linear(32 // shared, 32, bias=False)
    repeat.weight.data = torch.eye(32 // shared).repeat(shared, 1).double()
    gamma = (
        clone.gamma.norm,
        nn.ReLU(),
        build_sequential([clone.gamma.hidden]),
        clone.gamma.last,
        repeat,
    )
    baseline = set_submodules(
        pyg.PointTransformerConv(32, 32, add_self_loops=False),
        pos_nn=nn.Sequential(clone.theta.first, clone.theta.norm, nn.ReLU(), clone.theta.last),
        attn_nn=nn.Sequential(*gamma),
        lin_dst=clone.query,
        lin_src=clone.key,
        lin=clone.value,
    )
    expected = baseline(features.flatten(0, 1), points.flatten(0, 1), find_edges(points, points, 7))
    neighbours = models.knn_graph(points, 7)
    offsets = points[torch.arange(BATCH)[:, None, None], neighbours] - points[:, :, None]
    torch.testing.assert_close(layer(features, neighbours, offsets).flatten(0, 1), expected)
    values, weights = layer.values_and_weights(features, neighbours, offsets)
    actual = (weights.tile(shared) * values.values()).sum(dim=2)
    torch.testing.assert_close(actual.flatten(0, 1), expected)


@pytest.mark.parametrize("power", [1, 2])
def test_interpolation_equals_scikit_learns_weighted_regression(each_path, points, power):
    features, queries = torch.randn(BATCH, COUNT, 16).double(), torch.rand(BATCH, 25, 3).double()
    actual = models.interpolate(features, points, queries, power)
    for b in range(BATCH):
        regressor = KNeighborsRegressor(3, weights=lambda d: d**-power).fit(points[b], features[b])
        np.testing.assert_allclose(actual[b], regressor.predict(queries[b]), atol=1e-12)
    torch.testing.assert_close(models.interpolate(features, points, points, power), features)
