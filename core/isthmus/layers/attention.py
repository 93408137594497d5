"""Attention layers. Their heads lie side by side in each row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isthmus.attention import EdgeTerms, additive_attention, dot_attention
from isthmus.graph import Array, Features
from isthmus.layers.convolutions import declare_gin_conv, gin_conv
from isthmus.layers.dense import (
    add_linear,
    declare_linear,
    declare_mlp,
    declare_norm,
    feed_forward,
    normalize,
)
from isthmus.model import Graph, Scope
from isthmus.ops import Edges, Linear, Ops, Segments
from isthmus.parameters import Param, uniform
from isthmus.schema import FeatureSpec

_PROJECTIONS = ("query", "key", "value")
_SLOPE = 0.2
_IGNORED = -1e30
"""The score of an edge that is to have no weight."""


def declare_projections(name: str, inputs: int, outputs: int) -> dict[str, Param]:
    """For `projections(scope, name)`: the query, key and value maps."""
    return {
        key: param
        for part in _PROJECTIONS
        for key, param in declare_linear(f"{name}.{part}", inputs, outputs).items()
    }


def projections(scope: Scope, name: str) -> tuple[Linear, ...]:
    return tuple(scope.linear(f"{name}.{part}") for part in _PROJECTIONS)


def each_edge(ops: Ops, graph: Graph) -> Segments:
    """The `identity` of `EdgeTerms`. Call it once for all layers, outside any fused block."""
    return ops.segments(ops.constant(np.arange(graph.size.edges), graph.batch.senders), graph.size.edges)


def self_attention(
    ops: Ops,
    x: Array,
    projections: Sequence[Linear],
    edges: Edges,
    heads: int,
    terms: EdgeTerms | None = None,
) -> Array:
    """PyG's `TransformerConv` with no root weight. The values of `terms` are `[edges, width]`."""
    q, k, v = (_split(ops.linear(x, layer), heads) for layer in projections)
    if terms is None:
        return _join(ops.sparse_attention(q, k, v, edges))
    return _join(
        dot_attention(ops, q, k, v, edges, terms._replace(values=_split(terms.values, heads))).values
    )


class Looped(NamedTuple):
    """The edges followed by a self-loop for each node, which stands for any that it had."""

    edges: Edges
    bias: Array  # [edges + nodes, heads]: it takes all weight from the graph's own self-loops.
    features: Array | None  # Values, then one-hot categories. A loop's are the mean of its node's incoming.


def looped(ops: Ops, graph: Graph, heads: int, spec: FeatureSpec) -> Looped:
    """For `gatv2_conv`, with the edge features of `spec`, if any. Call it as you would `each_edge`."""
    batch, nodes = graph.batch, graph.size.nodes
    own = ops.constant(np.arange(nodes), batch.senders)
    senders, receivers = (ops.concat([ends, own], 0) for ends in (batch.senders, batch.receivers))
    edges = ops.edges(senders, receivers, nodes, nodes)

    def extended(rows: Array) -> Array:
        return ops.concat([rows, ops.constant(np.zeros((nodes, rows.shape[1])), rows)], 0)

    loop = ops.cast(batch.senders == batch.receivers, batch.encoding)[:, None]
    bias = extended(loop) * ops.constant(np.full(heads, _IGNORED), loop)
    if not spec.dense_width:
        return Looped(edges, bias, None)
    features = _dense(ops, batch.edges, spec)
    sums = ops.segment_sum(extended(ops.concat([features * (1 - loop), 1 - loop], 1)), edges.receivers)
    mean = sums[:, :-1] / ops.where(sums[:, -1:] > 0, sums[:, -1:], 1.0)
    return Looped(edges, bias, ops.concat([features, mean], 0))


def declare_gatv2_conv(
    name: str, inputs: int, outputs: int, heads: int, edge_width: int = 0
) -> dict[str, Param]:
    """`edge_width` is the edge features' `dense_width`."""
    size = outputs // heads
    return {
        **declare_linear(f"{name}.sender", inputs, outputs),
        **declare_linear(f"{name}.receiver", inputs, outputs),
        **(declare_linear(f"{name}.edge", edge_width, outputs, bias=False) if edge_width else {}),
        f"{name}.attention.weight": Param((heads, size), uniform((6 / (heads + size)) ** 0.5)),
    }


def gatv2_conv(ops: Ops, scope: Scope, name: str, x: Array, looped: Looped) -> Array:
    """PyG's `GATv2Conv` with no last bias: a node's weights add up to one, so the sender's serves."""
    attention = scope.linear(f"{name}.attention")

    def project(rows: Array, part: str) -> Array:
        return _split(ops.linear(rows, scope.linear(f"{name}.{part}")), attention.weight.shape[0])

    q, k = project(x, "receiver"), project(x, "sender")
    terms = None if looped.features is None else project(looped.features, "edge")
    return _join(additive_attention(ops, q, k, looped.edges, attention, _SLOPE, terms, looped.bias).values)


def declare_gps_conv(name: str, width: int, norm: str = "batch") -> dict[str, Param]:
    declared = declare_gin_conv(f"{name}.local", width, width) | declare_projections(name, width, width)
    declared |= declare_linear(f"{name}.output", width, width)
    declared |= declare_mlp(f"{name}.mlp", (width, 2 * width, width))
    for part in ("local", "attention", "mlp"):
        declared |= declare_norm(f"{name}.{part}_norm", width, norm)
    return declared


def gps_conv(
    ops: Ops,
    scope: Scope,
    name: str,
    x: Array,
    edges: Edges,
    graphs: Segments,
    mask: Array,
    heads: int,
    terms: Array | None = None,
    dropout: float = 0.0,
) -> Array:
    """PyG's `GPSConv` around `gin_conv`. `graphs` is `graph.node_graph`."""

    def norm(part: str, rows: Array) -> Array:
        return normalize(ops, scope, f"{name}.{part}_norm", rows, mask)

    local = gin_conv(ops, scope, f"{name}.local", x, edges, mask, terms)
    local = x + ops.dropout(local, scope.dropout(f"{name}.local", dropout))
    q, k, v = (_split(ops.linear(x, layer), heads) for layer in projections(scope, name))
    whole, output = _join(ops.graph_attention(q, k, v, graphs, mask)), f"{name}.output"
    whole = add_linear(ops, x, whole, scope.linear(output), scope.dropout(output, dropout))
    both = norm("local", local) + norm("attention", whole)
    return norm("mlp", feed_forward(ops, scope, f"{name}.mlp", both, dropout))


def _dense(ops: Ops, features: Features, spec: FeatureSpec) -> Array:
    if not spec.vocabulary:
        return features.values
    return ops.concat(
        [features.values, ops.one_hot(features.categories, spec.vocabulary, features.values)], 1
    )


def _split(x: Array, heads: int) -> Array:
    return x.reshape((x.shape[0], heads, x.shape[1] // heads))


def _join(x: Array) -> Array:
    return x.reshape((x.shape[0], x.shape[1] * x.shape[2]))
