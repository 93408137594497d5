"""Layers between a graph's nodes and the graph as a whole."""

from isthmus.graph import Array
from isthmus.layers.dense import declare_linear, declare_mlp, declare_norm, mlp_layers
from isthmus.model import Scope
from isthmus.ops import Ops, Segments
from isthmus.parameters import Param

READOUTS = ("sum", "mean", "max", "attention")


def declare_readout(name: str, width: int, kind: str) -> dict[str, Param]:
    return declare_linear(name, width, 1, bias=False) if kind == "attention" else {}


def readout(ops: Ops, scope: Scope, name: str, x: Array, graphs: Segments, kind: str) -> Array:
    """A row for each graph, by one of `READOUTS`. `attention` is PyG's `AttentionalAggregation`."""
    if kind == "attention":
        return ops.segment_sum(x * ops.segment_softmax(ops.linear(x, scope.linear(name)), graphs), graphs)
    return getattr(ops, f"segment_{kind}")(x, graphs)


def declare_virtual_node(name: str, width: int) -> dict[str, Param]:
    declared = declare_mlp(name, (width, width, width))
    return declared | declare_norm(f"{name}.0", width, "layer") | declare_norm(f"{name}.1", width, "layer")


def virtual_node(
    ops: Ops, scope: Scope, name: str, x: Array, state: Array | None, graphs: Segments, dropout: float = 0.0
) -> Array:
    """The next state of a node joined to all of its graph's: an MLP of their sum and its own `state`.

    It is OGB's, but with LayerNorm, because a batch may hold too few graphs for BatchNorm.
    """
    total = ops.segment_sum(x, graphs)
    total = total if state is None else total + state
    for index, layer in enumerate(mlp_layers(scope, name)):
        total = ops.relu(ops.layer_norm(ops.linear(total, layer), scope.affine(f"{name}.{index}")))
    return ops.dropout(total, scope.dropout(name, dropout, "graphs"))
