"""One training epoch of GCN and GAT, beside the same networks in PyTorch Geometric."""

import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from measuring import Line
from pyg import nn as pyg
from torch import Tensor, nn

from course_lib import data, models


class PyGNetwork(nn.Module):
    """The library network's weights in PyG's layers, with GCN's normalisation cached."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.is_gcn = isinstance(model, models.GCN)
        self.layers, self.dropout = nn.ModuleList(), model.arguments["dropout"]
        for layer in model.layers if self.is_gcn else (model.first, model.last):
            out_channels, in_channels = layer.linear.weight.shape
            if self.is_gcn:
                conv = pyg.GCNConv(in_channels, out_channels, cached=True, bias=False)
            else:
                width = out_channels // layer.heads
                conv = pyg.GATConv(in_channels, width, layer.heads, dropout=layer.dropout)
                conv.att_src.data[0], conv.att_dst.data[0] = layer.for_neighbour, layer.for_listener
            conv.lin.weight.data.copy_(layer.linear.weight)
            self.layers.append(conv)

    def forward(self, features: Tensor, edges: Tensor) -> Tensor:
        if features.layout == torch.strided:
            features = F.dropout(features, self.dropout, self.training)
        else:  # only the entries that are not zero need dropping
            features = features.clone()
            F.dropout(features.values(), self.dropout, self.training, inplace=True)
        hidden = (F.relu if self.is_gcn else F.elu)(self.layers[0](features, edges))
        return self.layers[1](F.dropout(hidden, self.dropout, self.training), edges)


def lines() -> Iterator[Line]:
    warnings.filterwarnings("ignore", "Sparse")
    graphs = {"digits": data.load("digits"), "a million edges": sample_graph(50_000, 1_000_000)}
    if os.environ.get("COURSE_DATA"):
        graphs = {"Cora": data.load("cora")} | graphs
    for title, graph in graphs.items():
        features, edge_index = graph.features, graph.edges.T.flip(0).contiguous()
        layouts = {"": features}
        if title == "Cora":
            features = features.to_sparse()
            layouts = {", sparse COO": features, ", sparse CSR": features.to_sparse_csr()}
        for network in (models.GCN, models.GAT):
            torch.manual_seed(0)
            model = network(features.shape[1], len(graph.classes))
            peers = {
                f"PyG{layout}": build_epoch(PyGNetwork(model), x, edge_index, graph)
                for layout, x in layouts.items()
            }
            yield Line(
                f"{network.__name__} epoch, {title}",
                build_epoch(model, features, graph.edges, graph),
                peers,
                lambda a, b: torch.allclose(a(), b(), atol=1e-3),
                2 if title == "Cora" else 1,
            )


def sample_graph(nodes: int, edges: int) -> data.Graph:
    torch.manual_seed(0)
    pairs = data.undirected(torch.randint(nodes, (edges // 2, 2)))
    labels = torch.randint(5, (nodes,))
    return data.Graph(torch.randn(nodes, 50), pairs, labels, tuple("abcde"), torch.arange(1000))


def build_epoch(model: nn.Module, features: Tensor, edges: Tensor, graph: data.Graph) -> Any:
    """Forward with dropout, backward and Adam. It returns a function for the eval logits."""
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-7, fused=True)
    targets = graph.labels[graph.nodes]

    def run() -> Callable[[], Tensor]:
        F.cross_entropy(model.train()(features, edges)[graph.nodes], targets).backward()
        optimiser.step()
        optimiser.zero_grad()
        return lambda: model.eval()(features, edges).detach()

    return run
