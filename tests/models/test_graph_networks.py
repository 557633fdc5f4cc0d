import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyg import nn as pyg
from support.model_checks import assert_kernels_equal_reference

from course_lib import models

NETWORKS = {
    "GCN": lambda: models.GCN(5, 3, dropout=0),
    "GAT": lambda: models.GAT(5, 3, dropout=0),
    "GATv2": lambda: models.GAT(5, 3, width=3, heads=2, dropout=0, version=2),
}
every_network = pytest.mark.parametrize("build", NETWORKS.values(), ids=NETWORKS)


def sample_graph(count=20):
    """Directed, with duplicate edges and one self-loop. The last node is isolated."""
    edges = torch.randint(count - 1, (70, 2))
    edges = edges[edges[:, 0] != edges[:, 1]]
    return torch.randn(count, 5).double(), torch.cat([edges, edges[:3], torch.tensor([[2, 2]])])


def convert_for_pyg(edges):
    return edges.T.flip(0)  # the source first


def assert_same_with_gradient(actual, expected, features):
    seed = torch.randn_like(actual)
    gradients = [torch.autograd.grad(output, features, seed) for output in (actual, expected)]
    torch.testing.assert_close((actual, gradients[0]), (expected, gradients[1]))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("width", [7, 32])
def test_the_convolution_equals_pyg(each_path, weighted, width):
    (features, edges), layer = sample_graph(), models.GraphConvolution(5, width).double()
    weights = torch.rand(len(edges)).double() if weighted else None
    baseline = pyg.GCNConv(5, width, bias=False)
    baseline.lin.weight = layer.linear.weight
    features.requires_grad_()
    outputs = layer(features, edges, weights), baseline(features, convert_for_pyg(edges), weights)
    assert_same_with_gradient(*outputs, features)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("heads", "width"), [(1, 7), (3, 8), (4, 8), (2, 16)])
def test_attention_equals_pyg(each_path, version, heads, width):
    features, edges = sample_graph()
    layer = models.GraphAttention(5, width, heads, version=version).double()
    if version == 1:
        baseline = pyg.GATConv(5, width, heads, bias=False).double()
        baseline.lin.weight = layer.linear.weight
        baseline.att_src.data[0], baseline.att_dst.data[0] = layer.for_neighbour, layer.for_listener
    else:
        baseline = pyg.GATv2Conv(5, width, heads, bias=False).double()
        baseline.lin_l.weight.data, baseline.lin_r.weight.data = layer.linear.weight.chunk(2)
        baseline.att.data[0] = layer.for_neighbour
    features.requires_grad_()
    output, (all_edges, weights) = baseline(
        features, convert_for_pyg(edges), return_attention_weights=True
    )
    assert_same_with_gradient(layer(features, edges), output, features)
    torch.testing.assert_close(layer.attention(features, edges), (all_edges.flip(0).T, weights))


def test_the_sizes_are_the_papers():
    assert models.parameter_count(models.GCN(1433, 7)) == 23_040
    # The authors' code has two more biases in each of its nine heads, inside the scores.
    assert models.parameter_count(models.GAT(1433, 7)) + 18 == 92_391


@every_network
@pytest.mark.parametrize("sparse", [False, True])
def test_kernels_equal_the_reference(build, sparse):
    (features, edges), model = sample_graph(), build().double()
    names = ["sum_messages", *["multiply_sparse"] * sparse]
    names += ["add_endpoints", "normalise_scores"] * isinstance(model, models.GAT)
    assert_kernels_equal_reference(
        [f"cpu.layers.graphs:{name}" for name in names],
        model,
        lambda network, x: network(x.relu().to_sparse() if sparse else x, edges),
        features,
    )


@pytest.mark.parametrize("network", [models.GCN, models.GAT])
def test_dropout_is_seeded_and_applies_only_in_training(each_path, network):
    (features, edges), model, outputs = sample_graph(), network(5, 3), []
    for training, seed in [(True, 0), (True, 0), (True, 1), (False, 0), (False, 1)]:
        torch.manual_seed(seed)
        outputs.append(model.train(training)(features, edges))
    assert list(map(torch.equal, outputs, outputs[1:])) == [True, False, False, True]


@every_network
def test_sparse_features_give_the_same_logits(build):
    (features, edges), model = sample_graph(), build().eval()
    features = features.relu()
    torch.testing.assert_close(model(features.to_sparse(), edges), model(features, edges))


@every_network
@given(seed=st.integers(0, 1000))
def test_the_network_is_permutation_equivariant(build, seed):
    torch.manual_seed(seed)
    (features, edges), model, order = sample_graph(), build().double().eval(), torch.randperm(20)
    permuted = order.argsort()[edges][torch.randperm(len(edges))]
    torch.testing.assert_close(model(features[order], permuted), model(features, edges)[order])


@every_network
def test_an_isolated_node_receives_only_from_itself(each_path, build):
    (features, edges), model = sample_graph(), build().eval()
    isolated = model(features[-1:], edges[:0])
    assert isolated.isfinite().all()
    torch.testing.assert_close(model(features, edges)[-1:], isolated)
    torch.testing.assert_close(model(features, torch.tensor([]))[-1:], isolated)


def test_the_softmax_is_stable_for_extreme_scores(each_path):
    edges = torch.tensor([[0, 0], [0, 1], [1, 1], [1, 0]])
    weights = models.edge_softmax(torch.tensor([1e4, 1e4, -1e4, -1e4]), edges, 3)
    assert weights.tolist() == [0.5] * 4


@pytest.mark.parametrize(
    ("edges", "weights", "message"),
    [
        ([[0, 1, 2], [1, 2, 0]], None, r"edges\.T"),
        ([[0, 3]], None, "nodes 0 to 2, got node 3"),
        ([[-1, 0]], None, "node -1"),
        ([[0.0, 1.0]], None, "integers"),
        ([[0, 1], [1, 0]], [1, -2.0], r"weights\[1\] must be .* got -2"),
        ([[0, 1]], [torch.nan], "got nan"),
        ([[0, 1]], [1.0, 1.0], r"shape \(1,\)"),
    ],
)
def test_an_invalid_graph_is_rejected(edges, weights, message):
    with pytest.raises(ValueError, match=message):
        models.GCN(2, 2)(torch.ones(3, 2), torch.tensor(edges), weights and torch.tensor(weights))


@every_network
def test_a_million_edges_among_too_many_nodes_for_a_matrix(build):
    count, model = 250_000, build().eval()
    # Separate copies of one small graph, so that the logits are known.
    features, edges = torch.randn(5, 5), (1 - torch.eye(5)).nonzero()
    copies = (edges + torch.arange(0, count, 5)[:, None, None]).flatten(0, 1)
    small = model(features, edges)
    logits = model(features.repeat(count // 5, 1), copies)
    logits.sum().backward()
    assert len(copies) == 1_000_000
    torch.testing.assert_close(logits, small.repeat(count // 5, 1))


def test_integers_are_aggregated_without_rounding(each_path):
    adjacency = models.normalised_adjacency(torch.tensor([[0, 1], [1, 0]]), 2)
    sums = models.aggregate(torch.tensor([[1], [0]]), *adjacency)
    assert sums.flatten().tolist() == pytest.approx([0.5, 0.5])


@every_network
def test_half_precision(build):
    (features, edges), model = sample_graph(), build().eval()
    single = model(features, edges)
    torch.testing.assert_close(model.bfloat16()(features, edges).float(), single, atol=0.1, rtol=0)
