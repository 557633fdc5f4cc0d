"""Semi-supervised node classification on one graph."""

import zlib
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from course_lib import data
from course_lib.data import Graph
from course_lib.models import aggregate, normalised_adjacency

from ..inference import check_logits, get_device
from ..metrics import check_labels, compute_accuracy, score_classes
from .base import BaseTask, Scores, register_task


@register_task("node_classification")
@dataclass
class NodeClassification(BaseTask):
    r"""Every step runs the model on the whole graph, and takes the loss at the labelled nodes.

    Train it with a ``batch_size`` of ``len(train)``, and no ``weight_decay`` in the settings.

    Args:
        train: The graph with its training nodes.
        validation: The same graph with its validation nodes.
        penalty: The :math:`\lambda` of the L2 term :math:`\tfrac\lambda2 \lVert W \rVert^2`, over
            the model's ``decayed()`` weights, or over all if it has no such method. The papers
            add it to the loss, which Adam treats quite differently from AdamW's decay.
        repeats: The number of steps in one epoch, between validations.
    """

    dataset_type = Graph

    train: Graph
    validation: Graph
    penalty: float = 5e-4
    repeats: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        features = self.train.features
        is_sparse = features.count_nonzero() < 0.1 * features.numel()
        self._inputs = [features.to_sparse() if is_sparse else features, self.train.edges]

    def __len__(self) -> int:
        return self.repeats * len(self.train)

    def fingerprint(self) -> str:
        graph = self.train
        tensors = (graph.edges, graph.nodes, graph.labels, graph.features)
        return f"{self!r} {[zlib.crc32(tensor.cpu().numpy().tobytes()) for tensor in tensors]}"

    def sizes(self) -> tuple[int, ...]:
        return self.train.features.shape[1], len(self.train.classes)

    def check_model(self, model: nn.Module) -> None:
        self.score(model, self.validation)

    def loss(self, model: nn.Module, indices: Tensor) -> Tensor:
        # A pass over the graph costs the same for one label as for all, so every step uses all.
        logits = self._compute_logits(model)[self.train.nodes]
        weights = getattr(model, "decayed", model.parameters)()
        squared_norm = sum(weight.square().sum() for weight in weights)
        targets = self.train.labels[self.train.nodes].to(logits.device, torch.long)
        return F.cross_entropy(logits, targets) + self.penalty / 2 * squared_norm

    def _compute_logits(self, model: nn.Module) -> Tensor:
        self._inputs = [tensor.to(get_device(model)) for tensor in self._inputs]  # moved only once
        return model(*self._inputs)

    @torch.no_grad()
    def validate(self, model: nn.Module) -> dict[str, float]:
        labels, nodes = self.validation.labels, self.validation.nodes
        predicted = self._compute_logits(model).argmax(dim=1).to(labels.device)
        return {"accuracy": compute_accuracy(labels[nodes], predicted[nodes])}

    @staticmethod
    @torch.no_grad()
    def score(model: nn.Module, graph: Graph) -> Scores:
        """Score a node classifier, which is left in eval mode.

        Args:
            model: Maps ``(N, C)`` features and ``(E, 2)`` edges to ``(N, classes)`` logits.
            graph: The split. Only its ``nodes`` are scored.

        Returns:
            ``accuracy``, ``mean_class_accuracy``, ``per_class`` and the ``confusion`` matrix.
        """
        device = get_device(model)
        logits = model.eval()(graph.features.to(device), graph.edges.to(device))
        check_logits(logits, (len(graph.features),), len(graph.classes))
        predicted = logits.argmax(dim=1).to(graph.labels.device)
        return score_classes(graph.labels[graph.nodes], predicted[graph.nodes], graph.classes)

    @classmethod
    def evaluate(cls, model: nn.Module, dataset: Graph, baselines: bool = True) -> Scores:
        scores = cls.score(model, dataset)
        if dataset.source:  # the baseline needs the training labels
            train: Any = data.load(dataset.source, "train")
            scores["label_propagation"] = score_label_propagation(train, dataset)
        return scores | {"nodes": len(dataset)}

    @classmethod
    def check_dataset(cls, dataset: Graph) -> None:
        super().check_dataset(dataset)
        check_labels(dataset.labels[dataset.nodes], len(dataset.classes), "Node labels")

    @classmethod
    def draw_figures(cls, model: nn.Module, dataset: Graph) -> dict[str, Any]:
        from ..figures.graphs import draw_graph_figures

        return draw_graph_figures(model, dataset)


def score_label_propagation(train: Graph, test: Graph, step_count: int = 10) -> float:
    """Return the test accuracy of a baseline: the training labels, smoothed along the edges."""
    scores = torch.zeros(len(train.labels), len(train.classes), dtype=torch.float64)
    scores[train.nodes, train.labels[train.nodes].long()] = 1
    adjacency = normalised_adjacency(train.edges, len(scores))
    for _ in range(step_count):
        scores = aggregate(scores, *adjacency)
    predicted = scores.argmax(dim=1).where(scores.any(dim=1), -1)
    return compute_accuracy(test.labels[test.nodes], predicted[test.nodes])
