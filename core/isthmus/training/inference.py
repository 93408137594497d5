"""A model's outputs for many graphs, in large batches."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from isthmus.backend import Backend
from isthmus.data.store import GraphStore
from isthmus.graph import Array, BatchSize, GraphBatch
from isthmus.model import Graph, Model, Scope
from isthmus.ops import Ops
from isthmus.parameters import Weights
from isthmus.schema import Schema
from isthmus.training.batching import choose_buckets, cut, pad_to_bucket

# Batches fill up by nodes or edges, so they come out nearly equal and one padded size suits them.
_LIMIT = BatchSize(nodes=8192, edges=32_768, graphs=2048)


_SCALES = (1 / 16, *(4**power for power in range(9)))
"""The multiples of a stream's usual padded size that serve a few graphs, a full batch, and huge graphs."""


def _outputs(model: Model, schema: Schema, ops: Ops, weights: dict[str, Array], batch: GraphBatch) -> Array:
    return model.apply(ops, schema, weights, batch)[0]


def _embed(model: Model, schema: Schema, ops: Ops, weights: dict[str, Array], batch: GraphBatch) -> Array:
    return model.embed(ops, Scope(weights, training=False), Graph(ops, batch, schema))


class Predictor:
    """The forward pass, or with `embed` the embedding, compiled once with the weights as an argument."""

    def __init__(self, backend: Backend, model: Model, schema: Schema, embed: bool = False) -> None:
        self._backend, self._usual = backend, None if backend.static_shapes else _LIMIT
        self._forward = backend.compile(partial(_embed if embed else _outputs, model, schema))

    def buckets(self, graphs: GraphStore, passes: Sequence[tuple[np.ndarray, int]]) -> list[BatchSize]:
        """The padded sizes that best serve these sets of graphs, each scored so many times."""
        if not self._backend.static_shapes:
            return []
        sizes = [cut(graphs, indices, _LIMIT).sizes(graphs) for indices, _ in passes]
        repeats = np.repeat([times for _, times in passes], list(map(len, sizes)))
        return choose_buckets(np.concatenate(sizes), repeats)

    def outputs(
        self,
        weights: Weights,
        graphs: GraphStore,
        indices: np.ndarray,
        buckets: Sequence[BatchSize] | None = None,
    ) -> np.ndarray:
        """The model's raw outputs for one or more graphs, in float64.

        Without `buckets`, every call uses the same few padded sizes, however long a stream of calls is.
        """
        limit = _LIMIT
        if buckets is None:
            limit = self._usual = self._usual or _usual_size(graphs)
            buckets = [_scaled(limit, scale) for scale in _SCALES if self._backend.static_shapes]
        on_device, parts = self._backend.put(weights), []
        for batch in cut(graphs, indices, limit):
            outputs = self._forward(on_device, pad_to_bucket(graphs.take(batch), buckets))
            parts.append(self._backend.to_numpy(outputs)[: len(batch)].astype(np.float64))
        return np.concatenate(parts)


def _usual_size(graphs: GraphStore) -> BatchSize:
    """A full batch of graphs like these, with room for later ones to differ."""
    nodes, edges = max(graphs.n_node.sum(), 1), max(graphs.n_edge.sum(), 1)
    times = min(_LIMIT.nodes / nodes, _LIMIT.edges / edges)
    wanted = np.array([nodes, 1.05 * edges, 1.5 * len(graphs)]) * times
    return BatchSize(*np.clip(wanted, np.array(_LIMIT) / 4, _LIMIT).astype(int).tolist())


def _scaled(size: BatchSize, scale: float) -> BatchSize:
    """It has room for padding. Only a lone graph outgrows a full batch, so the graphs never scale up."""
    return BatchSize(
        int(size.nodes * scale) + 1, int(size.edges * scale), int(size.graphs * min(scale, 1)) + 1
    )
