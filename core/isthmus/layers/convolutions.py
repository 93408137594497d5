"""Layers that add up messages from each node's incoming edges."""

from typing import NamedTuple

from isthmus.graph import Array
from isthmus.layers.dense import declare_linear, declare_mlp, declare_norm, mlp_layers, normalize
from isthmus.model import Graph, Scope
from isthmus.ops import Edges, Ops
from isthmus.parameters import Param

_GATE_EPSILON = 1e-6


class Degrees(NamedTuple):
    """GCN's normalisation, in which each node has exactly one self-loop. Both are `[nodes, 1]`."""

    scale: Array  # The in-degree to the power -1/2.
    missing_loops: Array  # One less the self-loops that the node already has.


def degrees(ops: Ops, graph: Graph) -> Degrees:
    """For `gcn_conv`. Call it once for all layers, outside any fused block."""
    batch = graph.batch
    loop = ops.cast(batch.senders == batch.receivers, batch.encoding)[:, None]
    counts = ops.segment_sum(ops.concat([1 - loop, loop], 1), graph.edges.receivers)
    return Degrees(1 / ops.sqrt(1 + counts[:, :1]), 1 - counts[:, 1:])


def declare_gcn_conv(name: str, inputs: int, outputs: int) -> dict[str, Param]:
    return declare_linear(name, inputs, outputs)


def gcn_conv(ops: Ops, scope: Scope, name: str, x: Array, edges: Edges, degrees: Degrees) -> Array:
    """PyG's `GCNConv`. Scaling the nodes before and after the sum saves a weight for each edge."""
    scaled = x * degrees.scale
    total = ops.spmm(None, scaled, edges) + scaled * degrees.missing_loops
    return ops.linear(total * degrees.scale, scope.linear(name))


def declare_sage_conv(name: str, inputs: int, outputs: int) -> dict[str, Param]:
    own = declare_linear(f"{name}.own", inputs, outputs, bias=False)
    return own | declare_linear(f"{name}.neighbors", inputs, outputs)


def inverse_degrees(ops: Ops, graph: Graph) -> Array:
    """For `sage_conv`: one over each in-degree, `[nodes, 1]`. Call it as you would `degrees`."""
    count = ops.segment_count(graph.edges.receivers, graph.batch.encoding)[:, None]
    return 1 / ops.where(count > 0, count, 1.0)


def sage_conv(ops: Ops, scope: Scope, name: str, x: Array, edges: Edges, inverse_degrees: Array) -> Array:
    """PyG's `SAGEConv`, with the mean."""
    mean = ops.spmm(None, x, edges) * inverse_degrees
    return ops.linear(mean, scope.linear(f"{name}.neighbors"), ops.linear(x, scope.linear(f"{name}.own")))


def declare_gin_conv(name: str, inputs: int, outputs: int, norm: str = "none") -> dict[str, Param]:
    declared = declare_mlp(f"{name}.mlp", (inputs, outputs, outputs))
    return declared | declare_norm(f"{name}.norm", outputs, norm)


def gin_conv(
    ops: Ops, scope: Scope, name: str, x: Array, edges: Edges, mask: Array, terms: Array | None = None
) -> Array:
    """PyG's `GINConv`, or `GINEConv` with `terms` as its edge features, on linear, norm, ReLU, linear."""
    total = x + (ops.spmm(None, x, edges) if terms is None else ops.rectified_sum(x, terms, edges))
    first, second = mlp_layers(scope, f"{name}.mlp")
    return ops.linear(ops.relu(normalize(ops, scope, f"{name}.norm", ops.linear(total, first), mask)), second)


def declare_gated_conv(name: str, inputs: int, outputs: int) -> dict[str, Param]:
    declared: dict[str, Param] = {}
    for part in ("own", "message", "sender", "receiver", "edge"):
        # The last three are added up, so one bias serves them.
        declared |= declare_linear(f"{name}.{part}", inputs, outputs, bias=part not in ("receiver", "edge"))
    return declared


def gated_conv(
    ops: Ops, scope: Scope, name: str, x: Array, states: Array, edges: Edges
) -> tuple[Array, Array]:
    """GatedGCN's new nodes and edge states. The sigmoid of an edge's new state weighs its message."""

    def at(ends: str, part: str) -> Array:
        return ops.gather(ops.linear(x, scope.linear(f"{name}.{part}")), getattr(edges, ends))

    states = ops.linear(states, scope.linear(f"{name}.edge"), at("senders", "sender"))
    states = states + at("receivers", "receiver")
    gates = ops.sigmoid(states)
    total = ops.segment_sum(gates * at("senders", "message"), edges.receivers)
    mean = total / (ops.segment_sum(gates, edges.receivers) + _GATE_EPSILON)
    return ops.linear(x, scope.linear(f"{name}.own"), mean), states
