"""GraphSAGE (Hamilton et al., 2017), with the mean of all neighbours. It reads no edge features."""

from dataclasses import dataclass

from isthmus import layers
from isthmus.graph import Array
from isthmus.model import Graph, Scope
from isthmus.models.stack import Context, ConvolutionStack
from isthmus.ops import Edges, Ops
from isthmus.parameters import Param
from isthmus.schema import Schema


@dataclass(frozen=True, kw_only=True)
class GraphSAGE(ConvolutionStack):
    def links(self, ops: Ops, graph: Graph) -> tuple[Edges, Array]:
        return graph.edges, layers.inverse_degrees(ops, graph)

    def declare_convolution(self, name: str, schema: Schema) -> dict[str, Param]:
        return layers.declare_sage_conv(name, self.width, self.width)

    def convolve(self, ops: Ops, scope: Scope, name: str, x: Array, context: Context) -> Array:
        return layers.sage_conv(ops, scope, name, x, *context.links)
