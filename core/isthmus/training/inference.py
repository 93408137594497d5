"""A model's outputs for many graphs, in large batches."""

from collections.abc import Sequence

import numpy as np

from isthmus.backend import Backend
from isthmus.data.store import GraphStore
from isthmus.graph import BatchSize
from isthmus.model import Model
from isthmus.parameters import Weights
from isthmus.schema import Schema
from isthmus.training.batching import choose_buckets, cut, pad_to_bucket

# Batches fill up by nodes or edges, so they come out nearly equal and one padded size suits them.
_LIMIT = BatchSize(nodes=8192, edges=32_768, graphs=2048)


class Predictor:
    """The forward pass, compiled once with the weights as an argument."""

    def __init__(self, backend: Backend, model: Model, schema: Schema) -> None:
        self._backend, self._width = backend, schema.outputs
        self._forward = backend.compile(lambda ops, w, batch: model.apply(ops, schema, w, batch)[0])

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
        """The model's raw outputs for these graphs, in float64."""
        buckets = self.buckets(graphs, [(indices, 1)]) if buckets is None else buckets
        on_device = self._backend.put(weights)
        parts = [np.zeros((0, self._width))]
        for batch in cut(graphs, indices, _LIMIT):
            outputs = self._forward(on_device, pad_to_bucket(graphs.take(batch), buckets))
            parts.append(self._backend.to_numpy(outputs)[: len(batch)].astype(np.float64))
        return np.concatenate(parts)
