"""GraphGPS (Rampášek et al., 2022): GINE beside attention over each whole graph, as in PyG's `GPSConv`."""

from dataclasses import dataclass

from isthmus import layers
from isthmus.model import Scope
from isthmus.models.settings import require_heads
from isthmus.models.stack import Context, Stack, State
from isthmus.ops import Ops
from isthmus.parameters import Param
from isthmus.schema import Schema


@dataclass(frozen=True, kw_only=True)
class GPS(Stack):
    width: int = 64
    encoding_size: int = 16
    heads: int = 4
    edge_features: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_heads(self)

    def declare_layer(self, name: str, index: int, schema: Schema) -> dict[str, Param]:
        return layers.declare_gps_conv(name, self.width, self.norm) | self.declare_edge_terms(name, schema)

    def layer(self, ops: Ops, scope: Scope, name: str, index: int, state: State, context: Context) -> State:
        terms = context.edge_terms(ops, scope, name)
        structure = context.links, context.graphs, context.node_mask
        return State(
            layers.gps_conv(ops, scope, name, state.nodes, *structure, self.heads, terms, self.dropout)
        )
