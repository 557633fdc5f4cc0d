from dataclasses import replace

import pytest
import torch
from support.small_tasks import (
    fit_on_cpu,
)

from course_lib import data, models, training


def test_a_graph_recipe_never_reads_a_label_outside_its_split():
    train = data.load("digits")
    hidden = torch.full_like(train.labels, -1).index_put((train.nodes,), train.labels[train.nodes])
    model = models.GCN(64, 10).eval()
    tasks = [
        training.NodeClassification(graph, train)
        for graph in (train, replace(train, labels=hidden))
    ]
    assert tasks[0].loss(model, None) == tasks[1].loss(model, None)


def test_invalid_node_labels_and_a_wrong_output_count_are_rejected():
    graph = data.load("digits")
    with pytest.raises(ValueError, match="Node labels must be in the range 0 to 9"):
        training.NodeClassification(replace(graph, labels=graph.labels + 1), graph)
    with pytest.raises(ValueError, match="11 outputs, but the data has 10"):
        fit_on_cpu(models.GCN(64, 11), training.NodeClassification(graph, graph))
