"""GIN-0 (Xu et al., 2019), or GINE (Hu et al., 2020) where edges have features.

Only the last layer is read out. Each layer embeds the edge features for itself, as in OGB's examples.
"""

from dataclasses import dataclass

from isthmus import layers
from isthmus.graph import Array
from isthmus.model import Scope
from isthmus.models.stack import Context, ConvolutionStack
from isthmus.ops import Ops
from isthmus.parameters import Param
from isthmus.schema import Schema


@dataclass(frozen=True, kw_only=True)
class GIN(ConvolutionStack):
    edge_features: bool = True

    def declare_convolution(self, name: str, schema: Schema) -> dict[str, Param]:
        declared = layers.declare_gin_conv(name, self.width, self.width, self.norm)
        return declared | self.declare_edge_terms(name, schema)

    def convolve(self, ops: Ops, scope: Scope, name: str, x: Array, context: Context) -> Array:
        terms = context.edge_terms(ops, scope, name)
        return layers.gin_conv(ops, scope, name, x, context.links, context.node_mask, terms)
