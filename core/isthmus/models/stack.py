"""What most models share: embed the nodes, run a stack of layers, read each graph out, and apply a head."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

from isthmus import layers
from isthmus.errors import IsthmusError
from isthmus.graph import Array, Features
from isthmus.model import Graph, Model, Scope
from isthmus.models.settings import require_at_least, require_one_of, require_rate
from isthmus.ops import Ops, Segments
from isthmus.parameters import Param
from isthmus.schema import Encoding, FeatureSpec, Schema

_USUAL_NODES = 25


class Context(NamedTuple):
    """What each layer reads about the batch."""

    links: Any  # What `Stack.links` returned.
    edge_spec: FeatureSpec  # Empty unless the model reads the edges' features.
    edge_features: Features
    graphs: Segments  # The graph of each node.
    node_mask: Array
    edge_mask: Array

    def edge_terms(self, ops: Ops, scope: Scope, name: str) -> Array | None:
        """The edge features as embedded by `Stack.declare_edge_terms`, or None if there are none."""
        if not self.edge_spec.dense_width:
            return None
        return layers.embed_input(ops, scope, f"{name}.edges", self.edge_spec, self.edge_features)


class State(NamedTuple):
    """What one layer hands to the next."""

    nodes: Array
    edges: Array | None = None
    virtual: Array | None = None


class Inputs(NamedTuple):
    schema: Schema
    nodes: Features
    encoding: Array
    globals: Features
    fingerprint: Array
    size: Array | None


@dataclass(frozen=True, kw_only=True)
class Stack(Model):
    """A subclass defines `declare_layer` and `layer`."""

    width: int = 128
    layers: int = 3
    dropout: float = 0.0
    norm: str = "batch"
    readout: str = "mean"
    virtual_node: bool = False
    encoding_size: int = 0  # Steps of the random-walk encoding.
    graph_features: bool = True  # Read the graphs' own features, if the data has any.
    graph_size: bool = False  # Read the logarithm of the number of nodes, which a mean can't see.
    fingerprint_bits: int = 0  # Of a Morgan fingerprint, as a further graph-level input.

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width")
        require_at_least(self, 0, "layers", "encoding_size", "fingerprint_bits")
        if self.fingerprint_bits % 8:
            raise IsthmusError(f"fingerprint_bits must be a multiple of 8, not {self.fingerprint_bits}")
        require_rate(self, "dropout")
        require_one_of(self, layers.NORMS, "norm")
        require_one_of(self, layers.READOUTS, "readout")

    @abstractmethod
    def declare_layer(self, name: str, index: int, schema: Schema) -> dict[str, Param]:
        """The parameters of one layer, whose names start with `name` and a dot."""

    @abstractmethod
    def layer(self, ops: Ops, scope: Scope, name: str, index: int, state: State, context: Context) -> State:
        """One layer. It runs as a fused block."""

    def links(self, ops: Ops, graph: Graph) -> Any:
        """The edges, and whatever else the layers need that is worked out once for a batch."""
        return graph.edges

    def edge_spec(self, schema: Schema) -> FeatureSpec:
        """The edge features that the layers read. A model that can has the setting `edge_features`."""
        return schema.edges if getattr(self, "edge_features", False) else FeatureSpec()

    def declare_edge_terms(self, name: str, schema: Schema) -> dict[str, Param]:
        spec = self.edge_spec(schema)
        return layers.declare_input(f"{name}.edges", spec, self.width) if spec.dense_width else {}

    def activate(
        self, ops: Ops, scope: Scope, name: str, x: Array, mask: Array, rows: str = "nodes"
    ) -> Array:
        """The norm declared as `name`, a ReLU and dropout."""
        x = ops.relu(layers.normalize(ops, scope, name, x, mask))
        return ops.dropout(x, scope.dropout(name, self.dropout, rows))

    def head_widths(self) -> tuple[int, ...]:
        """The widths of the head's hidden layers."""
        return (self.width,)

    def encoding(self) -> Encoding | None:
        return Encoding("random-walk", self.encoding_size) if self.encoding_size else None

    def fingerprint(self) -> int:
        return self.fingerprint_bits

    def parameters(self, schema: Schema) -> dict[str, Param]:
        width = self.width
        declared = layers.declare_input("input", schema.nodes, width)
        if self.encoding_size:
            declared |= layers.declare_linear("position", self.encoding_size, width)
        for index in range(self.layers):
            declared |= self.declare_layer(f"layers.{index}", index, schema)
            if self._updates_virtual_node(index):
                declared |= layers.declare_virtual_node(f"layers.{index}.virtual", width)
        declared |= layers.declare_readout("readout", width, self.readout)
        if self._reads_globals(schema):
            declared |= layers.declare_input("globals", schema.globals, width)
        if self.graph_size:
            declared |= layers.declare_linear("size", 1, width, bias=False)
        if self.fingerprint_bits:
            declared |= layers.declare_linear("fingerprint", self.fingerprint_bits, width, bias=False)
        return declared | layers.declare_mlp("head", (width, *self.head_widths(), schema.outputs))

    def forward(self, ops: Ops, scope: Scope, graph: Graph) -> Array:
        return layers.fused(ops, scope, "", self._outputs, *self._prepare(ops, graph))

    def embed(self, ops: Ops, scope: Scope, graph: Graph) -> Array:
        """What the head reads: the readout, plus the embedded graph-level inputs."""
        return layers.fused(ops, scope, "", self._vectors, *self._prepare(ops, graph))

    def _prepare(self, ops: Ops, graph: Graph) -> tuple[Inputs, Context]:
        batch, spec = graph.batch, self.edge_spec(graph.schema)
        edges = batch.edges if spec.dense_width else Features._make(part[:, :0] for part in batch.edges)
        links = self.links(ops, graph)
        context = Context(links, spec, edges, graph.node_graph, batch.node_mask, batch.edge_mask)
        size = (
            ops.log((1 + ops.cast(batch.n_node, batch.encoding)[:, None]) / _USUAL_NODES)
            if self.graph_size
            else None
        )
        return Inputs(
            graph.schema, batch.nodes, batch.encoding, batch.globals, batch.fingerprint, size
        ), context

    def _outputs(self, ops: Ops, scope: Scope, inputs: Inputs, context: Context) -> Array:
        x = self._vectors(ops, scope, inputs, context)
        *hidden, last = layers.mlp_layers(scope, "head")
        for index, layer in enumerate(hidden):
            dropout = scope.dropout(f"head.{index}", self.dropout, "graphs")
            x = ops.dropout(ops.linear(x, layer, relu=True), dropout)
        return ops.linear(x, last)

    def _vectors(self, ops: Ops, scope: Scope, inputs: Inputs, context: Context) -> Array:
        x = layers.embed_input(ops, scope, "input", inputs.schema.nodes, inputs.nodes)
        state = State(ops.linear(inputs.encoding, scope.linear("position"), x) if self.encoding_size else x)
        for index in range(self.layers):
            state = layers.fused(ops, scope, f"layers.{index}.", self._step, index, state, context)
        x = layers.readout(ops, scope, "readout", state.nodes, context.graphs, self.readout)
        if self._reads_globals(inputs.schema):
            x = x + layers.embed_input(ops, scope, "globals", inputs.schema.globals, inputs.globals)
        if self.graph_size:
            x = ops.linear(inputs.size, scope.linear("size"), x)
        if self.fingerprint_bits:
            bits = ops.dropout(inputs.fingerprint, scope.dropout("fingerprint", self.dropout, "graphs"))
            x = ops.linear(bits, scope.linear("fingerprint"), x)
        return x

    def _step(self, ops: Ops, scope: Scope, index: int, state: State, context: Context) -> State:
        name, (x, _, virtual) = f"layers.{index}", state
        if virtual is not None:
            x = x + ops.gather(virtual, context.graphs)
        state = self.layer(ops, scope, name, index, state._replace(nodes=x), context)
        if not self._updates_virtual_node(index):
            return state._replace(virtual=None)
        virtual = layers.virtual_node(ops, scope, f"{name}.virtual", x, virtual, context.graphs, self.dropout)
        return state._replace(virtual=virtual)

    def _updates_virtual_node(self, index: int) -> bool:
        return self.virtual_node and index < self.layers - 1

    def _reads_globals(self, schema: Schema) -> bool:
        return self.graph_features and schema.globals.dense_width > 0


@dataclass(frozen=True, kw_only=True)
class ConvolutionStack(Stack):
    """Each layer is a convolution, a norm, a ReLU, dropout and a residual sum."""

    residual: bool = True

    @abstractmethod
    def declare_convolution(self, name: str, schema: Schema) -> dict[str, Param]: ...

    @abstractmethod
    def convolve(self, ops: Ops, scope: Scope, name: str, x: Array, context: Context) -> Array: ...

    def declare_layer(self, name: str, index: int, schema: Schema) -> dict[str, Param]:
        norm = layers.declare_norm(f"{name}.norm", self.width, self.norm)
        return self.declare_convolution(f"{name}.conv", schema) | norm

    def layer(self, ops: Ops, scope: Scope, name: str, index: int, state: State, context: Context) -> State:
        new = self.convolve(ops, scope, f"{name}.conv", state.nodes, context)
        new = self.activate(ops, scope, f"{name}.norm", new, context.node_mask)
        return State(state.nodes + new if self.residual else new)
