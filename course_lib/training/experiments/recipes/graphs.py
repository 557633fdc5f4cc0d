"""The graph networks of chapter 12."""

from dataclasses import replace

from course_lib import models
from course_lib.training.loop import Settings
from course_lib.training.tasks.nodes import NodeClassification

from .plans import Recipe, Study

# An epoch is five steps on all the labels. As in the papers, the best epoch on validation is kept.
_SETTINGS = Settings(120, batch_size=140, learning_rate=0.02, weight_decay=0, mixed_precision=False)
_GCN = Recipe(
    "GCN on Cora",
    "cora",
    _SETTINGS,
    models.GCN,
    {"dropout": 0.8},
    task=NodeClassification,
    keep_best="accuracy",
)
_GAT = replace(
    _GCN,
    summary="GAT on Cora",
    settings=replace(_SETTINGS, epochs=160, learning_rate=0.012),
    architecture=models.GAT,
    model_options={},
    task_options={"penalty": 2.5e-4},
)
# No epoch is selected on validation data, so the model depends on twenty labels only.
_DIGITS = Recipe(
    "GCN on the digits",
    "digits",
    replace(_SETTINGS, epochs=20, batch_size=20),
    models.GCN,
    {"widths": (32,), "dropout": 0.2},
    task=NodeClassification,
    task_options={"repeats": 10},
)

RECIPES: dict[str, Recipe | Study] = {
    "gcn-cora": _GCN,
    "gat-cora": _GAT,
    "cora-networks": Study(
        "An MLP, GCN, GAT and GATv2 on Cora, over ten seeds",
        {
            "MLP": _GCN.with_model(use_edges=False, dropout=0.5),
            "GCN": _GCN,
            "GAT": _GAT,
            "GATv2": _GAT.with_model(version=2),
        },
        seeds=tuple(range(10)),
    ),
    "cora-depth": Study(
        "GCNs of one to ten layers on Cora, with the paper's dropout",
        {
            f"depth {depth}": _GCN.with_model(widths=(16,) * (depth - 1), dropout=0.5)
            for depth in (1, 2, 3, 4, 6, 10)
        },
    ),
    "digits-networks": Study(
        "An MLP and a GCN on the graph of digits, from twenty labels",
        {"MLP": _DIGITS.with_model(use_edges=False), "GCN": _DIGITS},
    ),
}
