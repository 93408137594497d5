"""The two founding models from PyTorch's own layers, starting from Isthmus's weights."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from isthmus_bench.baselines.graphs import Batch, joined_weights, tables
from isthmus_bench.baselines.torch_kernels import Pyg
from isthmus_bench.job import Job

Weights = dict[str, np.ndarray]


def _linear(weights: Weights, name: str, inputs: Any = slice(None), outputs: Any = slice(None)) -> nn.Module:
    """`inputs` and `outputs` reorder the features."""
    layer = nn.Linear(1, 1)
    matrix = np.ascontiguousarray(weights[f"{name}.weight"][inputs][:, outputs].T)
    layer.weight = nn.Parameter(torch.tensor(matrix))
    layer.bias = nn.Parameter(torch.tensor(weights[f"{name}.bias"][outputs]))
    return layer


def _mlp(weights: Weights, prefix: str, *names: object) -> nn.Module:
    layers = [
        each for name in names for each in (_linear(weights, f"{prefix}.{name}"), nn.ReLU(inplace=True))
    ]
    return nn.Sequential(*layers[:-1])


def _sum_by(rows: Tensor, groups: Tensor, size: int) -> Tensor:
    return rows.new_zeros(size, rows.shape[1]).scatter_add_(0, groups[:, None].expand_as(rows), rows)


class _TransformerLayer(nn.Module):
    def __init__(self, weights: Weights, name: str, width: int, heads: int, kernels: Pyg) -> None:
        super().__init__()
        self.kernels, layout = kernels, np.arange(width).reshape(heads, -1)
        # The weights take on the library's layout of heads, so that no row is permuted in a step.
        layout = layout.T if kernels.heads_last else layout
        self.shape, order = layout.shape, layout.ravel()
        self.projections = nn.ModuleList(
            _linear(weights, f"{name}.{each}", outputs=order) for each in ("query", "key", "value")
        )
        self.output = _linear(weights, f"{name}.output", inputs=order)
        self.mlp = _mlp(weights, f"{name}.mlp", 0, 1)
        self.attention_norm, self.mlp_norm = nn.BatchNorm1d(width), nn.BatchNorm1d(width)

    def forward(self, x: Tensor, graph: Any) -> Tensor:
        q, k, v = (projection(x).unflatten(1, self.shape) for projection in self.projections)
        x = self.attention_norm(x + self.output(self.kernels.attend(graph, q, k, v).flatten(1)))
        return self.mlp_norm(x + self.mlp(x))


class GraphTransformer(nn.Module):
    def __init__(self, job: Job, kernels: Pyg) -> None:
        super().__init__()
        weights, config = job.weights, job.settings["config"]
        self.tables = nn.ModuleList(
            nn.Embedding.from_pretrained(torch.tensor(table), freeze=False) for table in tables(job)
        )
        self.input, self.position = (
            _linear(weights, name) if f"{name}.weight" in weights else None for name in ("input", "position")
        )
        self.layers = nn.ModuleList(
            _TransformerLayer(weights, f"layers.{index}", config["width"], config["heads"], kernels)
            for index in range(config["layers"])
        )
        self.head = _mlp(weights, "head", 0, 1, 2)

    def forward(self, batch: Batch, graph: Any, node_graph: Tensor) -> Tensor:
        terms = [table(batch.categories[:, column]) for column, table in enumerate(self.tables)]
        for layer, values in ((self.input, batch.nodes), (self.position, batch.encoding)):
            terms += [] if layer is None else [layer(values)]
        x = sum(terms[1:], terms[0])
        for layer in self.layers:
            x = layer(x, graph)
        return self.head(_sum_by(x, node_graph, batch.n_node.shape[0]))


class GraphNetwork(nn.Module):
    """As PyG's `MetaLayer` is used, with Jraph's arguments."""

    def __init__(self, job: Job, _: Pyg) -> None:
        super().__init__()
        weights, parts = joined_weights(job), ("edges", "nodes", "globals")
        self.inputs = nn.ModuleList(_linear(weights, f"input.{part}") for part in parts)
        self.steps: Any = nn.ModuleList(
            nn.ModuleList(_mlp(weights, f"steps.{step}.{part}", "hidden", "output") for part in parts)
            for step in range(job.settings["config"]["steps"])
        )

    def forward(self, batch: Batch, graph: Any, node_graph: Tensor) -> Tensor:
        features = (batch.edges, batch.nodes, batch.globals)
        edges, nodes, globals_ = (layer(each) for layer, each in zip(self.inputs, features, strict=True))
        edge_graph = node_graph.index_select(0, graph[0])
        for on_edges, on_nodes, on_globals in self.steps:
            ends = [nodes.index_select(0, end) for end in graph]
            edges = on_edges(torch.cat([edges, *ends, globals_.index_select(0, edge_graph)], 1))
            sums = [_sum_by(edges, end, nodes.shape[0]) for end in graph]
            nodes = on_nodes(torch.cat([nodes, *sums, globals_.index_select(0, node_graph)], 1))
            graphs = globals_.shape[0]
            pooled = [_sum_by(nodes, node_graph, graphs), _sum_by(edges, edge_graph, graphs)]
            globals_ = on_globals(torch.cat([*pooled, globals_], 1))
        return globals_


MODELS = {"graph-transformer": GraphTransformer, "graph-network": GraphNetwork}
