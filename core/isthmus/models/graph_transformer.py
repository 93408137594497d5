"""The Graph Transformer of Dwivedi and Bresson (2020), as in DGL's sparse tutorial.

One departure: the tutorial puts the query at an edge's source. Here it is at the receiver, as in PyG
and Jraph. The two agree on undirected graphs. Edge features, if on, enter as in PyG's `TransformerConv`.
"""

from dataclasses import dataclass

from isthmus import layers
from isthmus.attention import EdgeTerms
from isthmus.model import Graph, Scope
from isthmus.models.settings import require_at_least, require_heads
from isthmus.models.stack import Context, Stack, State
from isthmus.ops import Edges, Ops, Segments
from isthmus.parameters import Param
from isthmus.schema import Encoding, Schema


@dataclass(frozen=True, kw_only=True)
class GraphTransformer(Stack):
    width: int = 80
    layers: int = 8
    readout: str = "sum"
    encoding_size: int = 8  # Laplacian eigenvectors; 0 turns the encoding off.
    heads: int = 8
    expansion: int = 2  # The feed-forward block's inner width, in multiples of `width`.
    edge_features: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "expansion")
        require_heads(self)

    def encoding(self) -> Encoding | None:
        return Encoding("laplacian", self.encoding_size) if self.encoding_size else None

    def head_widths(self) -> tuple[int, ...]:
        return max(self.width // 2, 1), max(self.width // 4, 1)

    def links(self, ops: Ops, graph: Graph) -> tuple[Edges, Segments | None]:
        return graph.edges, layers.each_edge(ops, graph) if self.edge_spec(graph.schema).dense_width else None

    def declare_layer(self, name: str, index: int, schema: Schema) -> dict[str, Param]:
        width = self.width
        return {
            **layers.declare_projections(name, width, width),
            **self.declare_edge_terms(name, schema),
            **layers.declare_linear(f"{name}.output", width, width),
            **layers.declare_mlp(f"{name}.mlp", (width, self.expansion * width, width)),
            **layers.declare_norm(f"{name}.attention_norm", width, self.norm),
            **layers.declare_norm(f"{name}.mlp_norm", width, self.norm),
        }

    def layer(self, ops: Ops, scope: Scope, name: str, index: int, state: State, context: Context) -> State:
        x, (edges, each_edge), output = state.nodes, context.links, f"{name}.output"
        terms = each_edge and EdgeTerms(context.edge_terms(ops, scope, name), each_edge)
        attended = layers.self_attention(ops, x, layers.projections(scope, name), edges, self.heads, terms)
        x = layers.add_linear(ops, x, attended, scope.linear(output), scope.dropout(output, self.dropout))
        x = layers.normalize(ops, scope, f"{name}.attention_norm", x, context.node_mask)
        x = layers.feed_forward(ops, scope, f"{name}.mlp", x, self.dropout)
        return State(layers.normalize(ops, scope, f"{name}.mlp_norm", x, context.node_mask))
