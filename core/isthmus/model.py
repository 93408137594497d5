"""The model contract: a frozen config, the parameters that it declares, and a pure forward function."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from isthmus.errors import IsthmusError
from isthmus.graph import Array, GraphBatch, check_columns, size_of
from isthmus.noise import Keys
from isthmus.ops import Affine, Dropout, Edges, Linear, Norm, Ops, Segments, Statistics
from isthmus.parameters import Param, Weights, draw_weights
from isthmus.schema import Encoding, Schema


class MissingKeysError(IsthmusError):
    """A model was to train with dropout, but was given no keys."""


class Graph:
    """A batch as a model sees it, with the indices that all its layers share."""

    def __init__(self, ops: Ops, batch: GraphBatch, schema: Schema) -> None:
        self.batch, self.schema, self.size = batch, schema, size_of(batch)
        self._ops = ops

    @cached_property
    def edges(self) -> Edges:
        return self._ops.edges(self.batch.senders, self.batch.receivers, self.size.nodes, self.size.nodes)

    @cached_property
    def node_graph(self) -> Segments:
        """The graph that each node belongs to."""
        return self._ops.segments(self._ops.owners(self.batch.n_node, self.size.nodes), self.size.graphs)

    @cached_property
    def edge_graph(self) -> Segments:
        """The graph that each edge belongs to."""
        return self._ops.segments(self._ops.owners(self.batch.n_edge, self.size.edges), self.size.graphs)


@dataclass(frozen=True)
class Scope:
    """The weights of one forward pass, by name, and the state that the pass leaves behind."""

    weights: Mapping[str, Array]
    training: bool
    keys: Keys | None = None
    updates: dict[str, Array] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Array:
        return self.weights[name]

    def linear(self, name: str) -> Linear:
        return Linear(self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def norm(self, name: str) -> Norm:
        running = Statistics(self[f"{name}.mean"], self[f"{name}.variance"])
        return Norm(self[f"{name}.scale"], self[f"{name}.shift"], running)

    def affine(self, name: str) -> Affine:
        return Affine(self[f"{name}.scale"], self[f"{name}.shift"])

    def dropout(self, site: str, rate: float, rows: str = "nodes") -> Dropout | None:
        """For `ops.dropout` on rows that are `nodes`, `edges` or `graphs`. Each use needs its own `site`."""
        if not (self.training and rate):
            return None
        if self.keys is None:
            raise MissingKeysError("to train with dropout, give apply the keys from isthmus.noise.draw_keys")
        return Dropout(getattr(self.keys, rows), float(rate), zlib.crc32(site.encode()) >> 1)

    def update_norm(self, name: str, running: Statistics) -> None:
        if self.training:
            self.updates[f"{name}.mean"], self.updates[f"{name}.variance"] = running


class Model(ABC):
    """Subclass it as a frozen dataclass. Its fields are its settings, and must be JSON values."""

    @abstractmethod
    def parameters(self, schema: Schema) -> dict[str, Param]: ...

    @abstractmethod
    def forward(self, ops: Ops, scope: Scope, graph: Graph) -> Array:
        """The outputs, `[graphs, schema.outputs]`."""

    def encoding(self) -> Encoding | None:
        """The structural encoding that `forward` reads from the batch, if any."""
        return None

    def fingerprint(self) -> int:
        """The bits of Morgan fingerprint (radius 2) that `forward` reads, a multiple of 8, or 0 for none.

        They are in `graph.batch.fingerprint`: floats `[graphs, bits]`, each 0 or 1, and 0 on padding.
        They are no part of `globals` or of the schema, and only molecules have them.
        """
        return 0

    def output_parameters(self, schema: Schema) -> list[str]:
        """The parameters that belong to the targets, which fine-tuning on other targets draws afresh."""
        wider = self.parameters(replace(schema, outputs=schema.outputs + 1))
        return [name for name, param in self.parameters(schema).items() if param.shape != wider[name].shape]

    def embed(self, ops: Ops, scope: Scope, graph: Graph) -> Array:
        """A vector for each graph. By default it is what the last linear map reads."""
        names = self.output_parameters(graph.schema)
        layer = names[0].rpartition(".")[0] if names else ""
        if set(names) - {f"{layer}.bias"} != {f"{layer}.weight"}:
            raise IsthmusError(
                f"{type(self).__name__} doesn't end in one linear map, so it must define embed"
            )
        like = scope[f"{layer}.weight"]
        identity = {f"{layer}.weight": np.eye(like.shape[0]), f"{layer}.bias": np.zeros(like.shape[0])}
        weights = {**scope.weights, **{name: ops.constant(identity[name], like) for name in names}}
        return self.forward(ops, replace(scope, weights=weights), graph)

    def init(self, schema: Schema, seed: int = 0) -> Weights:
        return draw_weights(self.parameters(schema), seed)

    def apply(
        self,
        ops: Ops,
        schema: Schema,
        weights: Mapping[str, Array],
        batch: GraphBatch,
        training: bool = False,
        keys: Keys | None = None,
    ) -> tuple[Array, dict[str, Array]]:
        """The outputs, and the new value of each piece of state that the pass changed."""
        check_columns(batch, schema)
        if (encoding := self.encoding()) and batch.encoding.shape[1] != encoding.size:
            raise IsthmusError(
                f"the model needs a {encoding.kind} encoding of {encoding.size} columns, "
                f"but the batch's has {batch.encoding.shape[1]}"
            )
        if (bits := self.fingerprint()) and batch.fingerprint.shape[1] != bits:
            raise IsthmusError(
                f"the model needs fingerprints of {bits} bits, but the batch's have "
                f"{batch.fingerprint.shape[1]}; take the batch from dataset.inputs(model)"
            )
        scope = Scope(weights, training, keys)
        return self.forward(ops, scope, Graph(ops, batch, schema)), scope.updates
