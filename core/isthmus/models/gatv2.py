"""GATv2 (Brody et al., 2022). Edge features enter the attention scores, as in PyG."""

from dataclasses import dataclass

from isthmus import layers
from isthmus.graph import Array
from isthmus.model import Graph, Scope
from isthmus.models.settings import require_heads
from isthmus.models.stack import Context, ConvolutionStack
from isthmus.ops import Ops
from isthmus.parameters import Param
from isthmus.schema import Schema


@dataclass(frozen=True, kw_only=True)
class GATv2(ConvolutionStack):
    heads: int = 4
    edge_features: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_heads(self)

    def links(self, ops: Ops, graph: Graph) -> layers.Looped:
        return layers.looped(ops, graph, self.heads, self.edge_spec(graph.schema))

    def declare_convolution(self, name: str, schema: Schema) -> dict[str, Param]:
        edge_width = self.edge_spec(schema).dense_width
        return layers.declare_gatv2_conv(name, self.width, self.width, self.heads, edge_width)

    def convolve(self, ops: Ops, scope: Scope, name: str, x: Array, context: Context) -> Array:
        return layers.gatv2_conv(ops, scope, name, x, context.links)
