"""Graph hashes that ignore the order of nodes and edges, for finding copies of a graph.

They are Weisfeiler-Lehman hashes: equal graphs always match, and so do the rare different ones that
message passing can't tell apart. Runs store them, so the function must never change.
"""

import numpy as np

from isthmus.data.store import GraphStore
from isthmus.graph import Features, GraphBatch

_ROUNDS = 8
_CHUNK_ROWS = 65_536


def graph_hashes(graphs: GraphStore, indices: np.ndarray) -> np.ndarray:
    """A uint64 for each of these graphs."""
    rows = np.cumsum(graphs.n_node[indices].astype(np.int64) + graphs.n_edge[indices])
    chunks = np.split(indices, np.flatnonzero(np.diff(rows // _CHUNK_ROWS)) + 1)
    return np.concatenate([_hash_batch(graphs.take(chunk)) for chunk in chunks])


def _hash_batch(batch: GraphBatch) -> np.ndarray:
    nodes, edges, graphs = map(_hash_rows, (batch.nodes, batch.edges, batch.globals))
    edges |= np.uint64(1)  # Multiplying by an odd number loses no bits.
    senders, receivers = batch.senders.astype(np.intp), batch.receivers.astype(np.intp)
    for _ in range(_ROUNDS):
        np.add.at(nodes, receivers, nodes[senders] * edges)
        nodes = mix(nodes)
    np.add.at(graphs, np.repeat(np.arange(len(graphs)), batch.n_node), nodes)
    return graphs


def _hash_rows(features: Features) -> np.ndarray:
    words = np.hstack([features.categories.view(np.uint32), features.values.view(np.uint32)])
    return mix(words.astype(np.uint64) @ mix(np.arange(words.shape[1], dtype=np.uint64)))


def mix(x: np.ndarray) -> np.ndarray:
    """One step of the SplitMix64 generator."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)
