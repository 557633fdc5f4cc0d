import pytest
import torch
from safetensors.torch import save_file
from support.model_checks import count_with_biases

from course_lib import models


def perturb_weights(model):
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    return model


def test_parameter_counts_at_paper_size():
    full = models.PointNet.paper_size()
    assert count_with_biases(full) == 3_480_049
    assert count_with_biases(full.encoder.input_tnet) == 803_081
    assert count_with_biases(full.encoder.feature_tnet) == 1_857_344
    vanilla = models.PointNet.paper_size(input_transform=False, feature_transform=False)
    assert count_with_biases(vanilla) == 819_624
    assert models.PointNetSegmenter.paper_size().join.linear.in_features == 1088


@pytest.mark.parametrize("count", [1, 3, 200])
@pytest.mark.parametrize("pooling", ["max", "mean", "sum"])
def test_the_classifier_is_invariant(pooling, count):
    model = perturb_weights(models.PointNet(5, pooling=pooling)).double().eval()
    points = torch.randn(2, count, 3)
    torch.testing.assert_close(model(points[:, torch.randperm(count)]), model(points))
    assert torch.allclose(model(points.repeat(1, 2, 1)), model(points)) == (pooling != "sum")


def test_the_segmenter_is_equivariant_and_equals_the_concatenation():
    model = perturb_weights(models.PointNetSegmenter(6)).double().eval()
    points, order = torch.randn(2, 50, 3).double(), torch.randperm(50)
    torch.testing.assert_close(model(points[:, order]), model(points)[:, order])
    local, summary, _ = model.encoder(points)
    concatenated = torch.cat([local, summary[:, None].expand(-1, 50, -1)], dim=-1)
    torch.testing.assert_close(model(points), model.head(model.join(concatenated)))


def test_only_sorting_makes_the_flat_mlp_invariant():
    points = torch.randn(2, 16, 3)
    for sort in (False, True):
        model = models.FlatMLP(4, point_count=16, sort=sort).eval()
        assert torch.allclose(model(points), model(points.flip(1))) == sort


def test_a_new_tnet_is_the_identity():
    assert torch.equal(models.TNet(5)(torch.randn(3, 9, 5)), torch.eye(5).expand(3, 5, 5))


def test_the_penalty_on_known_matrices():
    rotation, reflection, scaling = torch.tensor(
        [[[0.0, -1], [1, 0]], [[1, 0], [0, -1]], [[2, 0], [0, 1]]]
    )
    assert models.orthogonality_penalty(torch.stack([rotation, reflection])) == 0
    assert models.orthogonality_penalty(torch.stack([rotation, scaling])) == 4.5


def test_the_penalty_backpropagates_to_the_feature_tnet():
    model = perturb_weights(models.PointNet(3))
    model.logits_and_penalty(torch.randn(4, 20, 3))[1].backward()
    assert model.encoder.feature_tnet.correction.weight.grad.any()


def test_critical_points_alone_give_the_same_logits():
    model = models.PointNet(4, input_transform=False, feature_transform=False).double().eval()
    points = torch.randn(1, 2000, 3)
    critical = models.critical_points(model.point_features(points)[0])
    assert len(critical) <= 512
    torch.testing.assert_close(model(points[:, critical]), model(points))


@pytest.mark.parametrize(
    ("shape", "message"),
    [((2, 3, 64), "channels-first"), ((64, 3), r"points\[None\]"), ((2, 0, 3), "empty")],
)
def test_a_wrong_layout_is_rejected(shape, message):
    with pytest.raises(ValueError, match=message):
        models.PointNet(3)(torch.zeros(shape))


def test_a_weights_file_rebuilds_its_model(tmp_path):
    model = perturb_weights(models.PointNet(2, global_widths=(8, 16), input_transform=False)).eval()
    model.classes, model.point_count = ["up", "down"], 77
    models.save(model, tmp_path / "weights.safetensors")
    loaded, points = models.pretrained(tmp_path), torch.randn(2, 30, 3)
    assert (loaded.classes, loaded.point_count, loaded.training) == (["up", "down"], 77, False)
    torch.testing.assert_close(loaded(points), model(points), atol=2e-3, rtol=0)


def test_foreign_weights_and_unknown_names_are_rejected(tmp_path):
    save_file({"weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(ValueError, match="not a weights file of this course"):
        models.pretrained(tmp_path / "other.safetensors")
    with pytest.raises(ValueError, match="pointnet-modelnet40"):
        models.pretrained("pointnet")
