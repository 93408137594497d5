"""The standard models from PyG's own layers, starting from Isthmus's weights.

What doesn't change between layers (GCN's normalisation, GATv2's self-loops) is worked out once a batch.
Edge categories enter one-hot through a linear map, which is quicker than an embedding for each column.
"""

from typing import Any

import numpy as np
import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_self_loops, remove_self_loops, scatter

from isthmus_bench.baselines.graphs import Batch, tables
from isthmus_bench.job import Job


class _Parts:
    """Makes modules from the weights whose names start with `prefix`."""

    def __init__(self, weights: dict[str, np.ndarray], config: dict[str, Any], prefix: str = "") -> None:
        self.config, self.width = config, config["width"]
        self._own = {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}

    def under(self, prefix: str) -> "_Parts":
        return _Parts(self._own, self.config, f"{prefix}.")

    def has(self, name: str) -> bool:
        return any(key.startswith(f"{name}.") for key in self._own)

    def parameter(self, *names: str) -> Any:
        """These arrays as one, with the outputs first as PyTorch has them. None if there are none."""
        found = [self._own[name].T for name in names if name in self._own]
        return nn.Parameter(torch.tensor(np.ascontiguousarray(np.concatenate(found)))) if found else None

    def linear(self, name: str, layer: Any = None) -> Any:
        layer = nn.Linear(1, 1) if layer is None else layer
        layer.weight, layer.bias = self.parameter(f"{name}.weight"), self.parameter(f"{name}.bias")
        return layer

    def dense_input(self, name: str) -> nn.Module | None:
        """For values followed by one-hot categories, or for the zero that stands for neither."""
        if not self.has(name):
            return None
        matrix = np.vstack(
            [self._own[key] for key in (f"{name}.weight", f"{name}.table") if key in self._own]
        )
        matrix = matrix if len(matrix) else np.zeros((1, self.width), np.float32)
        return _Parts(self._own | {f"{name}.weight": matrix}, self.config).linear(name)

    def norm(self, name: str) -> nn.Module:
        """A new norm is as Isthmus's starts."""
        kind = nn.BatchNorm1d if f"{name}.mean" in self._own else nn.LayerNorm
        return kind(self.width) if f"{name}.scale" in self._own else nn.Identity()

    def activation(self) -> list[nn.Module]:
        return [nn.ReLU(inplace=True), nn.Dropout(self.config["dropout"])]


def _gcn(parts: _Parts) -> nn.Module:
    conv = pyg.GCNConv(parts.width, parts.width, normalize=False)
    conv.lin.weight, conv.bias = parts.parameter("weight"), parts.parameter("bias")
    return conv


def _sage(parts: _Parts) -> nn.Module:
    conv = pyg.SAGEConv(parts.width, parts.width)
    parts.linear("neighbors", conv.lin_l)
    parts.linear("own", conv.lin_r)
    return conv


def _gin(parts: _Parts, edges: nn.Module | None) -> nn.Module:
    conv = (pyg.GINConv if edges is None else pyg.GINEConv)(nn.Identity())
    # Set afterwards, because the layers' constructors draw new weights.
    conv.nn = nn.Sequential(
        parts.linear("mlp.0"), parts.norm("norm"), nn.ReLU(inplace=True), parts.linear("mlp.1")
    )
    conv.lin = edges
    return conv


def _gatv2(parts: _Parts) -> nn.Module:
    width, heads = parts.width, parts.config["heads"]
    conv = pyg.GATv2Conv(width, width // heads, heads, add_self_loops=False, bias=False)
    parts.linear("sender", conv.lin_l)
    parts.linear("receiver", conv.lin_r)
    conv.lin_edge = parts.linear("edge") if parts.has("edge") else None
    conv.att = nn.Parameter(parts.parameter("attention.weight").detach().T[None].contiguous())
    return conv


class _Convolution(nn.Module):
    def __init__(self, parts: _Parts, model: str) -> None:
        super().__init__()
        inner, others = parts.under("conv"), {"gcn": _gcn, "sage": _sage, "gatv2": _gatv2}
        self.conv = _gin(inner, inner.dense_input("edges")) if model == "gin" else others[model](inner)
        self.activate = nn.Sequential(parts.norm("norm"), *parts.activation())
        self.residual = parts.config["residual"]

    def forward(self, x: Tensor, edge_index: Tensor, edges: Any, _: Tensor) -> tuple[Tensor, Any]:
        new = self.activate(self.conv(x, edge_index) if edges is None else self.conv(x, edge_index, edges))
        return x + new if self.residual else new, edges


class _Gps(nn.Module):
    def __init__(self, parts: _Parts, _: str) -> None:
        super().__init__()
        config, local = parts.config, _gin(parts.under("local"), parts.dense_input("edges"))
        self.gps = gps = pyg.GPSConv(parts.width, local, config["heads"], config["dropout"], norm=None)
        gps.attn.in_proj_weight, gps.attn.in_proj_bias = (
            parts.parameter(*(f"{name}.{kind}" for name in ("query", "key", "value")))
            for kind in ("weight", "bias")
        )
        for name, layer in (("output", gps.attn.out_proj), ("mlp.0", gps.mlp[0]), ("mlp.1", gps.mlp[3])):
            parts.linear(name, layer)
        gps.norm1, gps.norm2, gps.norm3 = (parts.norm(f"{n}_norm") for n in ("local", "attention", "mlp"))

    def forward(self, x: Tensor, edge_index: Tensor, edges: Any, node_graph: Tensor) -> tuple[Tensor, Any]:
        return self.gps(x, edge_index, node_graph, **({} if edges is None else {"edge_attr": edges})), edges


class _Gated(pyg.MessagePassing):
    def __init__(self, parts: _Parts, _: str) -> None:
        super().__init__(aggr="sum", node_dim=0)
        self.own, self.value, self.sender, self.receiver, self.edge = (
            parts.linear(f"conv.{name}") for name in ("own", "message", "sender", "receiver", "edge")
        )
        self.embed = parts.dense_input("edges")
        self.activate, self.activate_edges = (
            nn.Sequential(parts.norm(name), *parts.activation()) for name in ("norm", "edge_norm")
        )
        self.last = False  # Nothing reads the last layer's edges.

    def forward(self, x: Tensor, edge_index: Tensor, edges: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        edges = edges if self.embed is None else self.embed(edges)
        states = self.edge_updater(edge_index, k=self.sender(x), q=self.receiver(x), own=self.edge(edges))
        gates = states.sigmoid()
        total = self.propagate(edge_index, v=self.value(x), gates=gates)
        mean = total / (scatter(gates, edge_index[1], 0, x.shape[0]) + 1e-6)
        x = x + self.activate(self.own(x) + mean)
        return x, edges if self.last else edges + self.activate_edges(states)

    def edge_update(self, k_j: Tensor, q_i: Tensor, own: Tensor) -> Tensor:
        return own + k_j + q_i

    def message(self, v_j: Tensor, gates: Tensor) -> Tensor:
        return gates * v_j


class Stack(nn.Module):
    """Embed the nodes, run the layers, pool each graph and apply the head."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.model, config = job.settings["model"], job.settings["config"]
        parts, self.readout = _Parts(job.weights, config), config["readout"]
        self.tables = nn.ModuleList(
            nn.Embedding.from_pretrained(torch.tensor(table), freeze=False) for table in tables(job)
        )
        self.input, self.position = (
            parts.linear(name) if f"{name}.weight" in job.weights else None for name in ("input", "position")
        )
        kind: Any = {"gps": _Gps, "gated-gcn": _Gated}.get(self.model, _Convolution)
        self.layers = nn.ModuleList(
            kind(parts.under(f"layers.{index}"), self.model) for index in range(config["layers"])
        )
        if kind is _Gated and self.layers:
            self.layers[-1].last = True  # type: ignore[assignment]
        self.globals = parts.dense_input("globals")
        self.head = nn.Sequential(parts.linear("head.0"), *parts.activation(), parts.linear("head.1"))

    def forward(self, batch: Batch, graph: Any, node_graph: Tensor) -> Tensor:
        terms = [table(batch.categories[:, column]) for column, table in enumerate(self.tables)]
        for layer, values in ((self.input, batch.nodes), (self.position, batch.encoding)):
            terms += [] if layer is None else [layer(values)]
        x = sum(terms[1:], terms[0])
        edge_index, edges = torch.stack(graph), batch.edges if batch.edges.shape[1] else None
        if self.model == "gcn":
            edge_index, edges = gcn_norm(edge_index, None, x.shape[0])
        if self.model == "gatv2":
            edge_index, edges = add_self_loops(*remove_self_loops(edge_index, edges), "mean", x.shape[0])
        for layer in self.layers:
            x, edges = layer(x, edge_index, edges, node_graph)
        x = scatter(x, node_graph, 0, batch.n_node.shape[0], self.readout)
        return self.head(x if self.globals is None else x + self.globals(batch.globals))
