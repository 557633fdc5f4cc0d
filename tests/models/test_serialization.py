import json
import sys

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from support.small_tasks import MaxPoolClassifier
from torch import nn

from course_lib import models, training

POINTS = torch.randn(2, 30, 3, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def rewrite_header(path, edit):
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["course"])
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    save_file(tensors, path, {"course": json.dumps(edit(header))})


def assert_same_outputs(actual, expected, points=POINTS):
    torch.testing.assert_close(actual(points), expected.eval()(points), atol=5e-3, rtol=0)


def test_a_file_rebuilds_a_library_model_with_its_metadata(path):
    model = models.PointNet(np.int64(2), global_widths=np.array([8, 16]), pooling="mean")
    models.set_metadata(model, task_name="classification", classes=["a", "b"], part_classes=[])
    model.point_count, model.confidence_threshold = 77, 0.4
    models.save(model, path)
    loaded = models.pretrained(path.parent)
    assert models.get_metadata(loaded) == models.get_metadata(model) and not loaded.training
    assert_same_outputs(loaded, model)


class Scaled(models.PointNet):
    def __init__(self, *args, scale=1.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.scale = scale

    def forward(self, points):
        return self.scale * super().forward(points)


def test_a_subclass_is_rebuilt_from_its_class_and_never_as_its_base(path):
    model = Scaled(4, scale=3.0, global_widths=(8,))
    models.save(model, path)
    assert_same_outputs(models.pretrained(path, Scaled), model)
    models.save(type("PointNet", (Scaled,), {})(4), path)
    with pytest.raises(ValueError, match="not registered"):
        models.pretrained(path)


def test_a_plain_module_is_filled_or_built_from_its_class_count(path):
    model = MaxPoolClassifier(3)
    models.set_metadata(model, classes=["a", "b", "c"], point_count=30)
    models.save(model, path)
    target = MaxPoolClassifier(3)
    assert models.pretrained(path, model=target) is target
    for loaded in (target, models.pretrained(path, MaxPoolClassifier)):
        assert_same_outputs(loaded, model)
        assert models.get_metadata(loaded).classes == ["a", "b", "c"] and loaded.point_count == 30


def test_a_class_whose_defaults_differ_from_the_saved_model_is_rejected(path):
    model = MaxPoolClassifier(spacing=5.0)
    models.save(model, path)
    with pytest.raises(ValueError, match="does not build the saved MaxPoolClassifier"):
        models.pretrained(path, MaxPoolClassifier)
    assert_same_outputs(models.pretrained(path, lambda: MaxPoolClassifier(spacing=5.0)), model)


def test_a_mismatched_module_is_left_unchanged(path):
    models.save(models.PointNet(2), path)
    target = models.PointNet(3)
    state = {key: value.clone() for key, value in target.state_dict().items()}
    with pytest.raises(ValueError, match=r"is \[2\], but the architecture's is \[3\]"):
        models.pretrained(path, target)
    torch.testing.assert_close(target.state_dict(), state, rtol=0, atol=0)


def test_values_that_float16_cannot_hold_survive(path):
    def build_model():
        model = nn.Sequential(*(nn.Linear(3, 3) for _ in range(4)))
        model[3].weight = model[2].weight
        model.register_buffer("indices", torch.randint(10**9, (2, 2)))
        model.register_buffer("mask", torch.rand(2, 2) < 0.5)
        model.register_buffer("origins", 5_403_000 + torch.rand(2, 3, dtype=torch.float64))
        return model

    model = build_model()
    model[0].weight.data *= 1e7
    model[1].weight.data *= 1e-9
    model[2].weight.data = model[2].weight.data.half().float()
    models.save(model, path)
    loaded = models.pretrained(path, build_model())
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert loaded[3].weight is loaded[2].weight


@pytest.mark.parametrize(
    "modify",
    [
        lambda model: setattr(model, "head", nn.Linear(512, 2)),
        lambda model: model.head.append(nn.Softmax(dim=1)),
        lambda model: model.head.__setitem__(-1, nn.Linear(7, 3)),
        lambda model: model.arguments.update(layers=range(3)),
        lambda model: model.register_buffer("sparse", torch.eye(2).to_sparse()),
    ],
    ids=["head", "appended layer", "input width", "argument", "sparse buffer"],
)
def test_a_model_that_could_not_be_loaded_is_not_saved(modify, path):
    model = models.DGCNN(2)
    modify(model)
    with pytest.raises(ValueError, match="Cannot save this DGCNN"):
        models.save(model, path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    "modify",
    [
        lambda model: model.head.__setitem__(-1, nn.Linear(model.head[-1].in_features, 1)),
        lambda model: model.head.__setitem__(-1, nn.Linear(model.head[-1].in_features, 5)),
        lambda model: model.head.__setitem__(1, nn.Identity()),
        lambda model: setattr(model.head[1], "p", 0.1),
        lambda model: setattr(model.encoder, "k", 2),
    ],
    ids=["fewer outputs", "more outputs", "no dropout", "dropout rate", "attribute"],
)
def test_a_modified_library_model_is_rebuilt_from_its_file_alone(modify, path):
    model = models.DGCNN(2)
    modify(model)
    for _ in range(2):  # the loaded model can be saved again
        models.save(model, path)
        loaded = models.pretrained(path)
        assert_same_outputs(loaded, model)
        assert loaded.encoder.k == model.encoder.k
        model = loaded


def test_a_new_output_layer_is_not_saved_with_the_old_class_names(path):
    model = models.pretrained("pointnet-objects")
    model.head[-1] = nn.Linear(256, 3)
    with pytest.raises(ValueError, match="3 outputs, but 15 class names"):
        models.save(model, path)


def test_a_factory_may_change_the_layers_of_a_library_model(path):
    def build_variant(class_count):
        model = models.DGCNN(class_count)
        model.head.append(nn.Softmax(dim=1))
        return model

    model = training.Recipe("", "objects", training.Settings(), build_variant).new_model(2)
    model.classes = ["a", "b"]
    models.save(model, path)
    assert_same_outputs(models.pretrained(path, build_variant), model)
    with pytest.raises(ValueError, match="--architecture"):
        models.pretrained(path)


def test_a_factory_without_parameters_gets_no_class_count():
    recipe = training.Recipe("", "objects", training.Settings(), lambda: MaxPoolClassifier(4))
    assert recipe.new_model(4)(POINTS).shape == (2, 4)


def test_a_subclass_with_an_argument_outside_json_loads_into_a_module(path):
    class Activated(models.PointNet):
        def __init__(self, activation):
            super().__init__(2)
            self.head.append(activation())

    model = Activated(nn.Tanh)
    models.save(model, path)
    assert_same_outputs(models.pretrained(path, Activated(nn.Tanh)), model)


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_formats_are_migrated(version, path):
    model = models.PointNet2Segmenter(2, feature_count=1)
    models.save(model, path)
    stored = {"format": version, "classes": ["a", "b"], "point_count": 30, "dataset": "mine"}
    if version == 2:
        stored |= {"part_classes": [], "spacing": 0.1, "canonical": False}
    rewrite_header(
        path, lambda header: stored | {key: header[key] for key in ("architecture", "arguments")}
    )
    loaded = models.pretrained(path)
    del stored["format"]
    task_name = "scene_segmentation" if version == 2 else "part_segmentation"
    assert models.get_metadata(loaded) == models.Metadata(task_name, feature_count=1, **stored)
    assert_same_outputs(loaded, model, torch.rand(2, 30, 4))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "named_in_header.Net"}, "not registered"),
        ({"architecture": "named_in_header.py:Net"}, "not registered"),
        ({"format": 4}, "newer version"),
        ({"arguments": {"colour": 1}}, "no parameter 'colour'"),
        ({"arguments": {"class_count": -1}}, "failed"),
        ({"format": "3"}, "not a weights file"),
    ],
)
def test_a_bad_header_is_rejected_and_imports_nothing(changes, message, path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent)
    path.with_name("named_in_header.py").write_text("class Net: ...")
    models.save(models.GCN(2, 2), path)
    rewrite_header(path, lambda header: header | changes)
    with pytest.raises(ValueError, match=message):
        models.pretrained(path)
    assert "named_in_header" not in sys.modules
