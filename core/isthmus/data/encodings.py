"""Structural encodings: node features that are a function of their own graph's edges alone."""

from collections.abc import Callable

import numpy as np

from isthmus.data.laplacian import laplacian_encoding
from isthmus.data.random_walk import random_walk_encoding
from isthmus.data.store import GraphStore
from isthmus.errors import IsthmusError
from isthmus.graph import GraphBatch
from isthmus.schema import Encoding

MAX_SIZE = 256

_ENCODERS: dict[str, Callable[[GraphStore, int], np.ndarray]] = {
    "laplacian": laplacian_encoding,
    "random-walk": random_walk_encoding,
}


def compute_encoding(graphs: GraphStore, encoding: Encoding) -> np.ndarray:
    """The encoding of every node, as float32 [nodes, size]."""
    if encoding.kind not in _ENCODERS:
        raise IsthmusError(f"unknown encoding {encoding.kind!r}; the encodings are {', '.join(_ENCODERS)}")
    if not 0 <= encoding.size <= MAX_SIZE:
        raise IsthmusError(f"an encoding has 0 to {MAX_SIZE} columns, not {encoding.size}")
    return _ENCODERS[encoding.kind](graphs, encoding.size)


def encode(graphs: GraphBatch, encoding: Encoding | None) -> GraphBatch:
    """The batch with this encoding, which is zero on padding."""
    if encoding is None:
        return graphs
    real = compute_encoding(GraphStore.from_batch(graphs), encoding)
    padded = np.zeros((len(graphs.node_mask), encoding.size), np.float32)
    padded[graphs.node_mask] = real
    return graphs._replace(encoding=padded)
