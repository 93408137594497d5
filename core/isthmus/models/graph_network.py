"""The Graph Network of Battaglia et al. (2018), as in `jraph.GraphNetwork` and Jraph's tutorial.

It computes what Jraph does, in a cheaper order. A linear map of a concatenation is a sum of linear
maps, so each update has one weight for each argument, and nodes are projected before they are gathered
onto edges. Linear maps also commute with sums and with each other, so they wait, as `_Pending`, until a
ReLU or a maximum needs their value.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from isthmus.errors import IsthmusError
from isthmus.graph import Array
from isthmus.model import Graph, Model, Scope
from isthmus.models.settings import require_at_least, require_one_of
from isthmus.ops import Edges, Linear, Ops, Segments
from isthmus.parameters import Param, constant, truncated_normal
from isthmus.schema import Schema

_PARTS = ("edges", "nodes", "globals")
_ARGUMENTS = {
    "edges": ("edge", "sender", "receiver", "global"),
    "nodes": ("node", "sent", "received", "global"),
    "globals": ("nodes", "edges", "global"),
    "attention": ("edge", "sender", "receiver", "global"),
}

_Pending: TypeAlias = tuple[tuple[Array, Array | None], ...]
"""The sum of `rows @ matrix` over its pairs. A bias is a pair whose rows are a column of ones, and a
value that is already known is a lone pair with no matrix."""


class _Update(NamedTuple):
    """Linear, ReLU, linear. `hidden` has a map for each argument, and the last carries the bias."""

    hidden: tuple[Linear, ...]
    output: Linear


@dataclass(frozen=True)
class GraphNetwork(Model):
    width: int = 128
    steps: int = 1  # Each has its own weights.
    update_edges: bool = True
    update_nodes: bool = True
    update_globals: bool = True  # If off, a linear map reads the outputs from the aggregated nodes.
    attention: bool = False  # Weigh each edge by a softmax over its receiver's incoming edges.
    edges_to_nodes: str = "sum"
    nodes_to_globals: str = "sum"
    edges_to_globals: str = "sum"

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width", "steps")
        aggregations = ("edges_to_nodes", "nodes_to_globals", "edges_to_globals")
        require_one_of(self, ("sum", "mean", "max", "min"), *aggregations)
        if not (self.update_nodes or self.update_globals) and (self.update_edges or self.attention):
            raise IsthmusError("with update_nodes and update_globals off, the edges can't reach the output")

    def _updates(self) -> list[str]:
        switches = (self.update_edges, self.update_nodes, self.update_globals, self.attention)
        return [name for name, on in zip(_ARGUMENTS, switches, strict=True) if on]

    def parameters(self, schema: Schema) -> dict[str, Param]:
        width = self.width
        declared: dict[str, Param] = {}
        for part in _PARTS:
            # Absent features are one constant column.
            declared |= _declare_linear(f"input.{part}", max(getattr(schema, part).dense_width, 1), width)
        for step in range(self.steps):
            last = step == self.steps - 1
            for name in self._updates():
                prefix, arguments = f"steps.{step}.{name}", _ARGUMENTS[name]
                init = truncated_normal((len(arguments) * width) ** -0.5)
                declared |= {f"{prefix}.hidden.{each}": Param((width, width), init) for each in arguments}
                declared[f"{prefix}.hidden.bias"] = Param((width,), constant(0))
                outputs = {"attention": 1, "globals": schema.outputs if last else width}.get(name, width)
                declared |= _declare_linear(f"{prefix}.output", width, outputs)
        return declared if self.update_globals else declared | _declare_linear("head", width, schema.outputs)

    def forward(self, ops: Ops, scope: Scope, graph: Graph) -> Array:
        def update(step: int, name: str) -> _Update | None:
            if name not in self._updates():
                return None
            prefix = f"steps.{step}.{name}"
            *others, last = (scope[f"{prefix}.hidden.{each}"] for each in _ARGUMENTS[name])
            hidden = (*map(Linear, others), Linear(last, scope[f"{prefix}.hidden.bias"]))
            return _Update(hidden, scope.linear(f"{prefix}.output"))

        batch, size = graph.batch, graph.size
        return ops.fuse(
            _network,
            self,
            tuple(_dense(ops, graph, part) for part in _PARTS),
            tuple(scope.linear(f"input.{part}") for part in _PARTS),
            tuple(tuple(update(step, name) for name in _ARGUMENTS) for step in range(self.steps)),
            None if self.update_globals else scope.linear("head"),
            # Indexed inside the block, they cost no calls of their own.
            Segments(batch.senders, size.nodes),
            Segments(batch.receivers, size.nodes),
            Segments(ops.owners(batch.n_node, size.nodes), size.graphs),
            Segments(ops.owners(batch.n_edge, size.edges), size.graphs),
        )


def _declare_linear(name: str, inputs: int, outputs: int) -> dict[str, Param]:
    """It starts as Haiku's does."""
    weight = Param((inputs, outputs), truncated_normal(inputs**-0.5))
    return {f"{name}.weight": weight, f"{name}.bias": Param((outputs,), constant(0))}


def _dense(ops: Ops, graph: Graph, part: str) -> tuple[Array, Array]:
    """The values followed by the one-hot categories, and a column of ones for biases."""
    (categories, values), spec = getattr(graph.batch, part), getattr(graph.schema, part)
    ones = ops.constant(np.ones((values.shape[0], 1)), values)
    columns = [values] if spec.width else []
    columns += [ops.one_hot(categories, spec.vocabulary, values)] if spec.vocabulary else []
    # The tutorial's global feature is a zero. Zeros on the nodes too would leave no ReLU a gradient.
    columns = columns or [ones if part == "nodes" else ones * 0]
    return ops.concat(columns, 1) if len(columns) > 1 else columns[0], ones


def _network(
    ops: Ops,
    model: GraphNetwork,
    features: tuple[tuple[Array, Array], ...],
    inputs: tuple[Linear, ...],
    steps: tuple[tuple[_Update | None, ...], ...],
    head: Linear | None,
    *unindexed: Segments,
) -> Array:
    senders, receivers, node_graph, edge_graph = (ops.segments(ids, size) for ids, size, _ in unindexed)
    links = Edges(senders, receivers)
    (edge_rows, edge_ones), (node_rows, node_ones), (global_rows, _) = features
    edges, nodes = _defer(edge_rows, edge_ones, inputs[0]), _defer(node_rows, node_ones, inputs[1])
    globals_ = ops.linear(global_rows, inputs[2])

    def on_edges(update: _Update) -> _Pending:
        edge, sender, receiver, global_ = update.hidden
        total = ops.gather(ops.linear(globals_, global_), edge_graph)
        total = total + ops.gather(_project(ops, nodes, sender), links.senders)
        total = total + ops.gather(_project(ops, nodes, receiver), links.receivers)
        return _defer(_project(ops, edges, edge, total, relu=True), edge_ones, update.output)

    def on_nodes(update: _Update) -> _Pending:
        node, sent, received, global_ = update.hidden
        total = _project(ops, nodes, node, ops.gather(ops.linear(globals_, global_), node_graph))
        for layer, ends, last in ((sent, links.senders, False), (received, links.receivers, True)):
            total = _project(ops, _aggregate(ops, edges, ends, model.edges_to_nodes), layer, total, last)
        return _defer(total, node_ones, update.output)

    def pooled_nodes() -> Array:
        return _value(ops, _aggregate(ops, nodes, node_graph, model.nodes_to_globals))

    for edge_update, node_update, global_update, attention in steps:
        if edge_update:
            edges = on_edges(edge_update)
        if attention:
            weights = ops.segment_softmax(_value(ops, on_edges(attention)), links.receivers)
            edges = tuple((rows * weights, matrix) for rows, matrix in edges)
        if node_update:
            nodes = on_nodes(node_update)
        if global_update:
            from_nodes, from_edges, from_globals = global_update.hidden
            pooled_edges = _value(ops, _aggregate(ops, edges, edge_graph, model.edges_to_globals))
            total = ops.linear(pooled_edges, from_edges, ops.linear(pooled_nodes(), from_nodes))
            globals_ = ops.linear(ops.linear(globals_, from_globals, total, relu=True), global_update.output)
    return globals_ if head is None else ops.linear(pooled_nodes(), head)


def _defer(rows: Array, ones: Array, layer: Linear) -> _Pending:
    bias: Array = layer.bias
    return (rows, layer.weight), (ones, bias.reshape((1, bias.shape[0])))


def _value(ops: Ops, pending: _Pending, total: Array | None = None, relu: bool = False) -> Array:
    """Evaluate `pending`, add it to `total`, and apply a ReLU if asked."""
    for count, (rows, matrix) in enumerate(pending, 1):
        last = count == len(pending)
        total = rows if matrix is None else ops.linear(rows, Linear(matrix), total, relu and last)
    return total


def _project(
    ops: Ops, pending: _Pending, layer: Linear, total: Array | None = None, relu: bool = False
) -> Array:
    """`total + pending @ layer.weight`, multiplying the small matrices first."""
    folded = tuple((rows, layer.weight if m is None else ops.linear(m, layer)) for rows, m in pending)
    return _value(ops, folded, total, relu)


def _aggregate(ops: Ops, pending: _Pending, segments: Segments, kind: str) -> _Pending:
    reduce = getattr(ops, f"segment_{kind}")
    if kind in ("sum", "mean"):
        return tuple((reduce(rows, segments), matrix) for rows, matrix in pending)
    return ((reduce(_value(ops, pending), segments), None),)
