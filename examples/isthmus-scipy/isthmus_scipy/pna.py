"""Principal Neighbourhood Aggregation (Corso et al., 2020), written outside Isthmus's core.

A layer is PyG's `PNAConv` with one tower, the mean, min, max and std aggregators, and the identity,
amplification and attenuation scalers.
"""

from dataclasses import dataclass

from isthmus import layers
from isthmus.graph import Array
from isthmus.model import Graph, Model, Scope
from isthmus.ops import Edges, Ops
from isthmus.parameters import Param
from isthmus.schema import Schema

_AGGREGATORS, _SCALERS = 4, 3
_LEAST_VARIANCE = 1e-5


@dataclass(frozen=True)
class PNA(Model):
    width: int = 32
    layers: int = 3
    typical_log_degree: float = 1.1  # The mean of log(1 + degree) in the data. This suits molecules.

    def parameters(self, schema: Schema) -> dict[str, Param]:
        width = self.width
        declared = layers.declare_input("nodes", schema.nodes, width)
        declared |= layers.declare_input("edges", schema.edges, width)
        for index in range(self.layers):
            declared |= declare_pna(f"layers.{index}", width)
            declared |= layers.declare_norm(f"layers.{index}.norm", width)
        return declared | layers.declare_mlp("head", (width, width, schema.outputs))

    def forward(self, ops: Ops, scope: Scope, graph: Graph) -> Array:
        batch, schema = graph.batch, graph.schema
        x = layers.embed_input(ops, scope, "nodes", schema.nodes, batch.nodes)
        edge_rows = layers.embed_input(ops, scope, "edges", schema.edges, batch.edges)
        for index in range(self.layers):
            name = f"layers.{index}"
            update = pna(ops, scope, name, x, edge_rows, graph.edges, self.typical_log_degree)
            update, running = ops.batch_norm(
                update, scope.norm(f"{name}.norm"), batch.node_mask, scope.training
            )
            scope.update_norm(f"{name}.norm", running)
            x = x + ops.relu(update)
        return layers.mlp(ops, ops.segment_mean(x, graph.node_graph), layers.mlp_layers(scope, "head"))


def declare_pna(name: str, width: int) -> dict[str, Param]:
    return (
        layers.declare_linear(f"{name}.edge", width, width)
        | layers.declare_linear(f"{name}.message", 3 * width, width)
        | layers.declare_linear(f"{name}.update", (1 + _AGGREGATORS * _SCALERS) * width, width)
        | layers.declare_linear(f"{name}.output", width, width)
    )


def pna(
    ops: Ops, scope: Scope, name: str, x: Array, edge_rows: Array, edges: Edges, typical_log_degree: float
) -> Array:
    senders, receivers = edges
    encoded = ops.linear(edge_rows, scope.linear(f"{name}.edge"))
    ends = ops.concat([ops.gather(x, receivers), ops.gather(x, senders), encoded], 1)
    messages = ops.linear(ends, scope.linear(f"{name}.message"))

    mean = ops.segment_mean(messages, receivers)
    centred = messages - ops.gather(mean, receivers)
    variance = ops.segment_mean(centred * centred, receivers)
    # The inner `where` keeps the square root away from zero, where its gradient is infinite.
    flat = variance <= _LEAST_VARIANCE
    deviation = ops.where(flat, 0.0, ops.sqrt(ops.where(flat, 1.0, variance)))
    extremes = ops.segment_min(messages, receivers), ops.segment_max(messages, receivers)
    pooled = ops.concat([mean, *extremes, deviation], 1)

    degree = ops.segment_count(receivers, x)[:, None]
    scale = ops.log(1 + ops.where(degree > 0, degree, 1.0)) / typical_log_degree
    update = ops.linear(
        ops.concat([x, pooled, pooled * scale, pooled / scale], 1), scope.linear(f"{name}.update")
    )
    return ops.linear(update, scope.linear(f"{name}.output"))
