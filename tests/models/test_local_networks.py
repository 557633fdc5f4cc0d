import json

import pytest
import torch
import torch.nn.functional as F
from safetensors import safe_open
from support.model_checks import assert_kernels_equal_reference, count_with_biases, randomise_norms

from course_lib import geometry, models
from course_lib.models.serialization import SHIPPED_WEIGHTS

CLASSIFIERS = [models.PointNet2, models.DGCNN, models.PointTransformer]
SEGMENTERS = [models.PointNet2Segmenter, models.DGCNNSegmenter, models.PointTransformerSegmenter]
NETWORKS = CLASSIFIERS + SEGMENTERS


def sample_clouds(count, batch=2):
    return torch.rand(batch, count, 3, dtype=torch.float64) - 0.5


def test_pointnet2_parameter_counts():
    assert count_with_biases(models.PointNet2.paper_size()) == 1_475_688
    assert count_with_biases(models.PointNet2.paper_size(multi_scale=True)) == 1_747_368
    assert count_with_biases(models.PointNet2Segmenter.paper_size(feature_count=3)) == 1_409_202


def test_dgcnn_parameter_counts():
    # The authors' code has one bias before a BatchNorm, in the head's 256-wide layer.
    assert models.parameter_count(models.DGCNN.paper_size()) + 256 == 1_809_576
    layers = [(6, 64), (64, 64), (128, 64), (64, 64), (128, 64), (192, 1024)]
    layers += [(1024 + 192, 256), (256, 256), (256, 128)]
    expected = sum((inputs + 2) * outputs for inputs, outputs in layers) + 129 * 50
    assert models.parameter_count(models.DGCNNSegmenter.paper_size()) == expected


def test_point_transformer_parameter_counts():
    def count_redundant_biases(model):
        """Those of the attention that BatchNorm or the softmax would cancel."""
        layers = [layer for layer in model.modules() if isinstance(layer, models.VectorAttention)]
        widths = [layer.query.in_features for layer in layers]
        return sum(4 * width + 3 + 2 * width // 8 for width in widths)

    segmenter = models.PointTransformerSegmenter.paper_size(13, feature_count=3)
    decoder_and_head = 512 + 2 * (256 + 128 + 64 + 32) + 32
    count = models.parameter_count(segmenter) + count_redundant_biases(segmenter) + decoder_and_head
    assert count == 7_767_729

    classifier = models.PointTransformer.paper_size(feature_count=3)
    head = (512 + 2) * 256 + (256 + 2) * 128 + 129 * 40
    assert models.parameter_count(classifier) == models.parameter_count(segmenter.encoder) + head


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("network", NETWORKS)
def test_the_fused_network_equals_the_reference(network, training):
    loops = "max_over_edges" if network is models.DGCNN else "activate_edges"
    model, points = randomise_norms(network(5)).train(training), sample_clouds(300, batch=3)
    assert_kernels_equal_reference([f"cpu.layers.edges:{loops}"], model, network.__call__, points)


@pytest.mark.parametrize("count", [1, 3, 5, 70, 600])
@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("network", NETWORKS)
def test_any_number_of_points_in_any_order(network, paper, count):
    model = (network.paper_size(5) if paper else network(5)).double().eval()
    points, order = sample_clouds(count), torch.randperm(count)
    with torch.no_grad():
        output, shuffled = model(points), model(points[:, order])
        torch.testing.assert_close(model(points[:1]), output[:1])
    assert output.shape == ((2, count, 5) if model.labels_points else (2, 5))
    torch.testing.assert_close(shuffled, output[:, order] if model.labels_points else output)


@pytest.mark.parametrize("network", NETWORKS)
def test_a_training_step_on_coincident_points_is_finite(network):
    model, points = network(5), torch.zeros(2, 40, 3, requires_grad=True)
    model(points).square().sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in (points, *model.parameters()))


@pytest.mark.parametrize("network", [*NETWORKS, models.VoxelCNN])
def test_weights_files_rebuild_the_network(network, tmp_path):
    model, points = network(5).half().float().eval(), sample_clouds(80).float()
    model.spacing, model.part_classes, model.canonical = 0.25, [0, 0, 1, 1, 1], True
    models.save(model, tmp_path / "weights.safetensors")
    loaded = models.pretrained(tmp_path)
    torch.testing.assert_close(loaded(points), model(points))
    assert (loaded.spacing, loaded.part_classes) == (0.25, [0, 0, 1, 1, 1])


@pytest.mark.parametrize("network", NETWORKS)
def test_channels_first_is_rejected(network):
    with pytest.raises(ValueError, match="channels-first"):
        network(5)(torch.zeros(2, 3, 50))


def test_weights_of_format_1_still_open():
    with safe_open(SHIPPED_WEIGHTS / "pointnet-parts.safetensors", framework="pt") as file:
        assert json.loads(file.metadata()["course"])["format"] == 1
        stored = file.get_tensor("join.linear.weight")
    model = models.pretrained("pointnet-parts")
    assert (model.part_classes, model.spacing, model.canonical) == ((), None, False)
    assert torch.equal(model.join.linear.weight, stored.float()) and len(model.classes) == 47


def test_feature_channels_are_used():
    model, points = models.PointNet2(5, feature_count=3).eval(), torch.rand(2, 50, 6)
    assert not torch.equal(model(points), model(points * torch.tensor([1, 1, 1, 0, 0, 0])))
    with pytest.raises(ValueError, match=r"\(B, N, 6\)"):
        model(points[..., :3])


def test_local_layers_are_translation_invariant():
    points, features, offset = (
        sample_clouds(90),
        torch.randn(2, 90, 16).double(),
        torch.tensor([3, -2, 5]),
    )
    scales = [models.Scale(0.2, 8, (16, 16)), models.Scale(0.4, 30, (16,))]
    for layer in models.SetAbstraction(16, 20, scales), models.TransitionDown(16, 32, 4, 8):
        centres, outputs = randomise_norms(layer)(points, features)
        torch.testing.assert_close(layer(points + offset, features), (centres + offset, outputs))


def test_edgeconv_is_translation_invariant_only_without_its_second_matrix():
    conv, points = randomise_norms(models.EdgeConv(3, (16,))).eval(), sample_clouds(40)
    neighbours = models.knn_graph(points, 5)
    assert not torch.allclose(conv(points + 1, neighbours), conv(points, neighbours))
    conv.mlp.weight.data[:, 3:] = 0
    torch.testing.assert_close(conv(points + 1, neighbours), conv(points, neighbours))


def test_edgeconv_with_one_neighbour_is_a_shared_layer():
    conv, points = randomise_norms(models.EdgeConv(3, (16,))).eval(), sample_clouds(40)
    expected = conv.mlp.layers(torch.cat([torch.zeros_like(points), points], dim=-1))
    torch.testing.assert_close(conv(points, models.knn_graph(points, 1)), expected)


def test_a_fixed_graph_is_that_of_the_coordinates():
    encoder, points = (
        randomise_norms(models.DGCNN(5, dynamic=False).encoder).eval(),
        sample_clouds(60),
    )
    first, second, *_ = encoder(points)
    torch.testing.assert_close(second, encoder.convs[1](first, models.knn_graph(points, 16)))
    encoder.dynamic = True
    assert not torch.allclose(encoder(points)[1], second)


def test_scalar_attention_on_all_points_equals_torchs():
    layer = models.VectorAttention(16, position="none", vector=False).double()
    features, points = torch.randn(2, 9, 16).double(), sample_clouds(9)
    neighbours = models.knn_graph(points, 9)
    expected = F.scaled_dot_product_attention(
        layer.query(features), layer.key(features), layer.value(features)
    )
    actual = layer(features, neighbours, geometry.group(points, points, neighbours))
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("position", ["both", "attention", "value", "none"])
def test_position_selects_where_the_encoding_is_added(position):
    layer = randomise_norms(models.VectorAttention(16, 2, position)).eval()
    features, neighbours = torch.randn(2, 9, 16).double(), models.knn_graph(sample_clouds(9), 4)
    (values, weights), (other_values, other_weights) = (
        layer.values_and_weights(features, neighbours, 5 * torch.randn(2, 9, 4, 3).double())
        for _ in range(2)
    )
    torch.testing.assert_close(weights.sum(dim=2), torch.ones(2, 9, 8).double())
    assert torch.equal(weights, other_weights) == (position in ("value", "none"))
    same_values = torch.equal(values.values(), other_values.values())
    assert same_values == (position in ("attention", "none"))


def test_the_canonical_network_is_rotation_invariant():
    model, points = models.PointNet2(5).double().eval(), sample_clouds(200) ** 3
    model.canonical = True
    rotated = geometry.augment(points, turn="any", stretch=0)
    torch.testing.assert_close(model(rotated), model(points))
