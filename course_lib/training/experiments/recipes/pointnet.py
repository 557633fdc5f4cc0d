"""The runs of chapter 7."""

from dataclasses import replace

from course_lib.models import FlatMLP, PointNetSegmenter
from course_lib.training.loop import Settings
from course_lib.training.tasks.parts import PartSegmentation

from .plans import Recipe, Study

_NO_TNETS = {"input_transform": False, "feature_transform": False}
_RANDOM_YAW = {"turn": "upright", "stretch": 0.1}
_SHORT = Recipe("A short run", "modelnet40", Settings(epochs=10), model_options=_NO_TNETS)
_NARROW = _SHORT.with_model(local_widths=(32,), global_widths=(64, 256))
_FLAT = replace(_SHORT, architecture=FlatMLP, model_options={})

RECIPES: dict[str, Recipe | Study] = {
    "pointnet-modelnet40": Recipe(
        "PointNet with both T-Nets on ModelNet40",
        "modelnet40",
        Settings(epochs=100),
        task_options={"point_count": 512, "test_point_count": 1024},
    ),
    "pointnet-modelnet40-quick": Recipe(
        "A two-minute PointNet on ModelNet40",
        "modelnet40",
        Settings(epochs=16),
        model_options={"feature_transform": False},
        task_options={"test_point_count": 1024, "augmentation": {"stretch": 0.1}},
    ),
    "pointnet-objects": Recipe(
        "PointNet with both T-Nets on the built-in objects",
        "objects",
        Settings(epochs=100),
        # Tested on 256 points too: more points bring more outliers, which change the maxima.
        task_options={"augmentation": _RANDOM_YAW},
    ),
    "pointnet-parts": Recipe(
        "PointNet's segmenter on the parts of the built-in objects",
        "objects",
        Settings(epochs=100, learning_rate=5e-3),
        architecture=PointNetSegmenter,
        model_options={"feature_transform": False},
        task=PartSegmentation,
        task_options={"point_count": 512, "augmentation": _RANDOM_YAW, "label_smoothing": 0},
    ),
    "pointnet-symmetry": Study(
        "Permutation invariance by sorting or by pooling, on ModelNet40",
        {
            "MLP": _FLAT,
            "sorted MLP": _FLAT.with_model(sort=True),
            "sum": _NARROW.with_model(pooling="sum"),
            "mean": _NARROW.with_model(pooling="mean"),
            "max": _NARROW,
        },
        probes=("points", "rotation"),
    ),
    "pointnet-tnets": Study(
        "PointNet with and without each T-Net, on ModelNet40",
        {
            "none": _SHORT,
            "input": _SHORT.with_model(input_transform=True),
            "feature": _SHORT.with_model(feature_transform=True, penalty_weight=0.0),
            "feature + penalty": _SHORT.with_model(feature_transform=True),
            "both": _SHORT.with_model(input_transform=True, feature_transform=True),
        },
        probes=("points", "rotation"),
    ),
}
