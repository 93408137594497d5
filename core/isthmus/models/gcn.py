"""The graph convolutional network of Kipf and Welling (2017). It reads no edge features."""

from dataclasses import dataclass

from isthmus import layers
from isthmus.graph import Array
from isthmus.model import Graph, Scope
from isthmus.models.stack import Context, ConvolutionStack
from isthmus.ops import Edges, Ops
from isthmus.parameters import Param
from isthmus.schema import Schema


@dataclass(frozen=True, kw_only=True)
class GCN(ConvolutionStack):
    def links(self, ops: Ops, graph: Graph) -> tuple[Edges, layers.Degrees]:
        return graph.edges, layers.degrees(ops, graph)

    def declare_convolution(self, name: str, schema: Schema) -> dict[str, Param]:
        return layers.declare_gcn_conv(name, self.width, self.width)

    def convolve(self, ops: Ops, scope: Scope, name: str, x: Array, context: Context) -> Array:
        return layers.gcn_conv(ops, scope, name, x, *context.links)
