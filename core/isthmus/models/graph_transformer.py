"""The Graph Transformer of Dwivedi and Bresson (2020), as in DGL's sparse tutorial.

One departure: the tutorial puts the query at an edge's source. Here it is at the receiver, as in PyG
and Jraph. The two agree on undirected graphs.
"""

from dataclasses import dataclass

from isthmus import layers
from isthmus.errors import IsthmusError
from isthmus.graph import Array
from isthmus.model import Graph, Model, Scope
from isthmus.models.settings import require_at_least
from isthmus.ops import Edges, Linear, Norm, Ops, Statistics
from isthmus.parameters import Param
from isthmus.schema import Encoding, Schema

_PROJECTIONS = ("query", "key", "value", "output")
_NORMS = ("attention_norm", "mlp_norm")


@dataclass(frozen=True)
class GraphTransformer(Model):
    width: int = 80
    heads: int = 8
    layers: int = 8
    expansion: int = 2  # The feed-forward block's inner width, in multiples of `width`.
    encoding_size: int = 8  # Laplacian eigenvectors; 0 turns the encoding off.

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width", "heads", "expansion")
        require_at_least(self, 0, "layers", "encoding_size")
        if self.width % self.heads:
            raise IsthmusError(f"width ({self.width}) must be a multiple of heads ({self.heads})")

    def encoding(self) -> Encoding | None:
        return Encoding("laplacian", self.encoding_size) if self.encoding_size else None

    def parameters(self, schema: Schema) -> dict[str, Param]:
        width = self.width
        declared = layers.declare_input("input", schema.nodes, width)
        if self.encoding_size:
            declared |= layers.declare_linear("position", self.encoding_size, width)
        for index in range(self.layers):
            for name in _PROJECTIONS:
                declared |= layers.declare_linear(f"layers.{index}.{name}", width, width)
            declared |= layers.declare_mlp(f"layers.{index}.mlp", (width, self.expansion * width, width))
            for name in _NORMS:
                declared |= layers.declare_norm(f"layers.{index}.{name}", width)
        sizes = (width, max(width // 2, 1), max(width // 4, 1), schema.outputs)
        return declared | layers.declare_mlp("head", sizes)

    def forward(self, ops: Ops, scope: Scope, graph: Graph) -> Array:
        return ops.fuse(layers.mlp, self.embed(ops, scope, graph), layers.mlp_layers(scope, "head"))

    def embed(self, ops: Ops, scope: Scope, graph: Graph) -> Array:
        """The sum of the last layer's nodes."""
        x = layers.embed_input(ops, scope, "input", graph.schema.nodes, graph.batch.nodes)
        if self.encoding_size:
            x = ops.linear(graph.batch.encoding, scope.linear("position"), x)
        for index in range(self.layers):
            prefix = f"layers.{index}"
            x, statistics = ops.fuse(
                _layer,
                x,
                tuple(scope.linear(f"{prefix}.{name}") for name in _PROJECTIONS),
                layers.mlp_layers(scope, f"{prefix}.mlp"),
                tuple(scope.norm(f"{prefix}.{name}") for name in _NORMS),
                graph.edges,
                graph.batch.node_mask,
                self.heads,
                scope.training,
            )
            for name, running in zip(_NORMS, statistics, strict=True):
                scope.update_norm(f"{prefix}.{name}", running)
        return ops.segment_sum(x, graph.node_graph)


def _layer(
    ops: Ops,
    x: Array,
    projections: tuple[Linear, ...],
    mlp: tuple[Linear, ...],
    norms: tuple[Norm, ...],
    edges: Edges,
    mask: Array,
    heads: int,
    training: bool,
) -> tuple[Array, tuple[Statistics, ...]]:
    attended = layers.self_attention(ops, x, projections[:3], edges, heads)
    x, first = ops.batch_norm(ops.linear(attended, projections[3], residual=x), norms[0], mask, training)
    x, second = ops.batch_norm(layers.mlp(ops, x, mlp, residual=x), norms[1], mask, training)
    return x, (first, second)
