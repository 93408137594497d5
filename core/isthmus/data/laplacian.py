"""The Laplacian encoding of Dwivedi and Bresson (2020): low eigenvectors of `I - D^-1/2 A D^-1/2`.

`A` is the graph taken as simple and undirected, and degrees are at least 1. The paper leaves signs to
chance; here `eigenbasis` fixes them, and the basis of a repeated eigenvalue too.
"""

import numpy as np

from isthmus.data.eigenbasis import canonical_basis, make_probes
from isthmus.data.stacks import Stack, encode_stacks
from isthmus.data.store import GraphStore
from isthmus.errors import IsthmusError

MAX_NODES = 200_000

DENSE_NODES = 350
"""Up to this size, a full decomposition is quicker than the sparse solver."""


def laplacian_encoding(graphs: GraphStore, size: int) -> np.ndarray:
    """Each graph's `size` eigenvectors after the first, and zeros where it has too few."""
    largest = graphs.n_node.max(initial=0)
    if largest > MAX_NODES:
        raise IsthmusError(
            f"graph {graphs.n_node.argmax()} has {largest:,} nodes, "
            f"but the Laplacian encoding takes at most {MAX_NODES:,} in a graph"
        )
    if largest > DENSE_NODES:  # SciPy is slow to import, and its BLAS must load before it can be limited.
        from isthmus.data.lanczos import sparse_eigenvectors

    def encode(stack: Stack) -> np.ndarray:
        _, nodes, owners, senders, receivers = stack
        count = min(size + 1, nodes)
        if nodes == 1:
            return np.zeros((stack.graphs, 1, 0))
        if nodes > DENSE_NODES:
            return sparse_eigenvectors(nodes, senders, receivers, count).reshape(1, nodes, count)[..., 1:]
        adjacency = np.zeros((stack.graphs, nodes, nodes), bool)
        adjacency[owners, senders, receivers] = adjacency[owners, receivers, senders] = senders != receivers
        return _dense_eigenvectors(adjacency, count)[..., 1:]

    return encode_stacks(graphs, size, DENSE_NODES, encode)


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
