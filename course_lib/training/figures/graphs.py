"""Figures of what a network has learned about a graph."""

from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from course_lib import data, embedding, models, viz


@torch.no_grad()
def draw_graph_figures(model: Any, graph: data.Graph) -> dict[str, viz.Figure]:
    """Draw MDS embeddings of the test nodes' features and logits, and for a GAT its attention."""
    before = _draw_embedding(graph.features, graph, "Input features")
    after = _draw_embedding(model.cpu()(graph.features, graph.edges), graph, "Logits")
    options: dict[str, Any] = {"bbox_to_anchor": (1, 0.5), "markerscale": 2.5, "handletextpad": 0}
    after.legend(graph.classes, loc="center left", **options)
    after.figure.set(figwidth=4.9)
    figures = {"nodes": viz.plot(before, after)}
    if isinstance(model, models.GAT):
        edges, weights = model.first.attention(graph.features, graph.edges)
        weights = weights * edges[:, 0].bincount()[edges[:, :1]]  # 1 is uniform attention
        panels = _draw_neighbourhood(graph, edges, weights), _draw_histogram(graph, edges, weights)
        figures["attention"] = viz.plot(*panels)
    return figures


def _draw_embedding(features: Tensor, graph: data.Graph, title: str) -> Axes:
    rows = torch.nn.functional.normalize(features[graph.nodes] - features.mean(dim=0)).double()
    points = embedding.classical_mds(torch.cdist(rows, rows).fill_diagonal_(0)).points
    ax = viz.axes(3.2, 3.1, title=title, xlabel="axis 1", ylabel="axis 2", xticks=[], yticks=[])
    for label in range(len(graph.classes)):
        x, y = points[graph.labels[graph.nodes] == label].T
        ax.scatter(x, y, s=7, linewidths=0)
    return ax


def _draw_neighbourhood(graph: data.Graph, edges: Tensor, weights: Tensor) -> Axes:
    """Draw the first test node with six to nine neighbours, of which two are of another class."""
    i, j = edges.T
    degrees = i.bincount()
    other_class_counts = i[graph.labels[i] != graph.labels[j]].bincount(minlength=len(degrees))
    is_candidate = ((degrees > 6) & (degrees < 11) & (other_class_counts > 1))[graph.nodes]
    node = graph.nodes[is_candidate.int().argmax()]
    is_incoming = (i == node) & (j != node)
    weights, labels = weights[is_incoming], graph.labels[j[is_incoming]].tolist()
    ax = viz.axes(3.2, 3.1, title="One node, in its least uniform head", aspect="equal")
    for index, weight in enumerate(weights[:, weights.std(dim=0).argmax()].tolist()):
        x, y = np.cos(angle := 2 * np.pi * index / len(labels)), np.sin(angle)
        ax.plot([0, x], [0, y], color=viz.GREY, linewidth=4 * weight)
        ax.plot(x, y, "o", color=viz.PALETTE[labels[index] % len(viz.PALETTE)], markersize=13)
        ax.text(1.33 * x, 1.28 * y, f"{weight:.2f}", ha="center", va="center")
    ax.plot(0, 0, "o", color=viz.PALETTE[graph.labels[node] % len(viz.PALETTE)], markersize=18)
    ax.set(xlim=(-1.6, 1.6), ylim=(-1.5, 1.5))
    ax.set_axis_off()
    return ax


def _draw_histogram(graph: data.Graph, edges: Tensor, weights: Tensor) -> Axes:
    i, j = edges.T
    is_same_class = graph.labels[i] == graph.labels[j]
    ax = viz.axes(
        4.2, 3.1, title="All edges and heads", xlabel="weight (1 = uniform)", ylabel="density"
    )
    style: dict[str, Any] = {"density": True, "histtype": "step", "linewidth": 2}
    for name, mask in (("same class", is_same_class & (i != j)), ("another class", ~is_same_class)):
        ax.hist(weights[mask].flatten(), 60, range=(0.5, 1.5), label=name, **style)
    return ax
