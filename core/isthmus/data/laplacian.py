"""The Laplacian encoding of Dwivedi and Bresson (2020): low eigenvectors of `I - D^-1/2 A D^-1/2`.

`A` is the graph taken as simple and undirected, and degrees are at least 1. The paper leaves signs to
chance; here `eigenbasis` fixes them, and the basis of a repeated eigenvalue too.
"""

from collections.abc import Iterator

import numpy as np

from isthmus.data.eigenbasis import canonical_basis, make_probes
from isthmus.data.store import GraphStore, rows_of
from isthmus.data.threads import map_threads
from isthmus.errors import IsthmusError

MAX_NODES = 200_000

DENSE_NODES = 350
"""Up to this size, a full decomposition is quicker than the sparse solver."""

_CHUNK_ENTRIES = 2**19
"""The matrix entries that one thread decomposes at a time, which bounds its memory."""


def laplacian_encoding(graphs: GraphStore, size: int) -> np.ndarray:
    """Each graph's `size` eigenvectors after the first, and zeros where it has too few."""
    from threadpoolctl import threadpool_limits
    from tqdm import tqdm

    largest = graphs.n_node.max(initial=0)
    if largest > MAX_NODES:
        raise IsthmusError(
            f"graph {graphs.n_node.argmax()} has {largest:,} nodes, "
            f"but the Laplacian encoding takes at most {MAX_NODES:,} in a graph"
        )
    if largest > DENSE_NODES:  # SciPy is slow to import, and its BLAS must load before it can be limited.
        from isthmus.data.lanczos import sparse_eigenvectors
    encoding = np.zeros((graphs.n_node.sum(), size), np.float32)

    def encode(chunk: np.ndarray) -> None:
        nodes, n_edge = int(graphs.n_node[chunk[0]]), graphs.n_edge[chunk]
        count = min(size + 1, nodes)
        edges = rows_of(graphs.edge_starts[chunk], n_edge)
        senders, receivers = graphs.senders[edges], graphs.receivers[edges]
        if nodes > DENSE_NODES:
            vectors = sparse_eigenvectors(nodes, senders, receivers, count)
        else:
            adjacency = np.zeros((len(chunk), nodes, nodes), bool)
            owners = np.arange(len(chunk)).repeat(n_edge)
            adjacency[owners, senders, receivers] = adjacency[owners, receivers, senders] = (
                senders != receivers
            )
            vectors = _dense_eigenvectors(adjacency, count)
        rows = graphs.node_starts[chunk, None] + np.arange(nodes)
        encoding[rows, : count - 1] = vectors[..., 1:].astype(np.float32)
        bar.update(len(chunk))

    bar = tqdm(desc="Encoding", total=len(graphs), unit=" graphs", delay=1, leave=False, disable=None)
    with bar, threadpool_limits(1, "blas"):
        map_threads(encode, list(_chunks(graphs.n_node)))
    return encoding


def _chunks(n_node: np.ndarray) -> Iterator[np.ndarray]:
    """The indices of graphs of one size at a time, largest first so that threads finish together."""
    order = np.argsort(-n_node, kind="stable")
    for same in np.split(order, np.flatnonzero(np.diff(n_node[order])) + 1):
        if len(same) and (nodes := int(n_node[same[0]])) > 1:
            step = 1 if nodes > DENSE_NODES else _CHUNK_ENTRIES // nodes**2
            yield from (same[start : start + step] for start in range(0, len(same), step))


def _dense_eigenvectors(adjacency: np.ndarray, count: int) -> np.ndarray:
    """The first `count` eigenvectors of each graph in a stack of adjacency matrices."""
    graphs, nodes, _ = adjacency.shape
    # Molecules that differ only in their atoms share a matrix, which is decomposed once.
    bits = np.packbits(adjacency.reshape(graphs, -1), axis=1)
    _, first, copies = np.unique(bits.view(f"V{bits.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    entries = np.flatnonzero(adjacency[first])
    rows, columns = np.divmod(entries, nodes)
    degrees = np.maximum(np.bincount(rows, minlength=len(first) * nodes), 1).reshape(-1, nodes)
    # Leaving out the identity moves every eigenvalue by 1, and changes no eigenvector.
    matrices = np.zeros((len(first), nodes, nodes))
    matrices.put(entries, -1 / np.sqrt(degrees.take(rows) * degrees[rows // nodes, columns]))
    values, vectors = np.linalg.eigh(matrices)
    return (vectors @ canonical_basis(values, vectors.mT @ make_probes(degrees, count)))[copies]
