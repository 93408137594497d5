"""GatedGCN (Bresson and Laurent, 2017), with the edge states of Dwivedi et al. (2020).

With no edge features, all edges start from one learned vector.
"""

from dataclasses import dataclass

from isthmus import layers
from isthmus.model import Scope
from isthmus.models.stack import Context, Stack, State
from isthmus.ops import Ops
from isthmus.parameters import Param
from isthmus.schema import Schema


@dataclass(frozen=True, kw_only=True)
class GatedGCN(Stack):
    edge_features: bool = True

    def declare_layer(self, name: str, index: int, schema: Schema) -> dict[str, Param]:
        declared = layers.declare_gated_conv(f"{name}.conv", self.width, self.width)
        declared |= layers.declare_norm(f"{name}.norm", self.width, self.norm)
        if index == 0:
            declared |= layers.declare_input(f"{name}.edges", self.edge_spec(schema), self.width)
        if index < self.layers - 1:
            declared |= layers.declare_norm(f"{name}.edge_norm", self.width, self.norm)
        return declared

    def layer(self, ops: Ops, scope: Scope, name: str, index: int, state: State, context: Context) -> State:
        x, edges, _ = state
        if edges is None:
            edges = layers.embed_input(ops, scope, f"{name}.edges", context.edge_spec, context.edge_features)
        new, gates = layers.gated_conv(ops, scope, f"{name}.conv", x, edges, context.links)
        x = x + self.activate(ops, scope, f"{name}.norm", new, context.node_mask)
        if index == self.layers - 1:
            return State(x)
        gates = self.activate(ops, scope, f"{name}.edge_norm", gates, context.edge_mask, "edges")
        return State(x, edges + gates)
