"""The Laplacian's low eigenvectors for one large graph, by block Lanczos on its inverse.

A solver that starts from one vector, as ARPACK does, can miss copies of a repeated eigenvalue, and no
solver can afford all 100,000 of a star's. But `eigenbasis` needs only the probes' projections onto each
eigenspace, and those are just what a Krylov space that starts from the probes converges to.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from isthmus.data.eigenbasis import canonical_basis, make_probes
from isthmus.errors import IsthmusError

_SHIFT = 1e-10  # It makes the Laplacian invertible.
_TOLERANCE = 1e-7  # On the change in any entry of the result.
_BLOCKS_PER_CHECK = 3
_MAX_CHECKS = 60


def sparse_eigenvectors(nodes: int, senders: np.ndarray, receivers: np.ndarray, count: int) -> np.ndarray:
    """The graph's first `count` eigenvectors, as the dense solver would give them."""
    listed = sparse.csr_array((senders != receivers, (senders, receivers)), shape=(nodes, nodes))
    adjacency = (listed + listed.T).astype(np.float64)
    degrees = adjacency.sum(axis=1)
    scale = sparse.diags_array(np.maximum(degrees, 1) ** -0.5)
    laplacian = sparse.eye_array(nodes) - scale @ adjacency @ scale
    null = _null_space(adjacency, degrees)
    shifted = (laplacian + _SHIFT * sparse.eye_array(nodes)).tocsc()
    inverse = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def off_null(vectors: np.ndarray) -> np.ndarray:
        """The null space is known, and is kept out of the iteration because it would swamp the rest."""
        return vectors - null @ (null.T @ vectors)

    probes = make_probes(np.maximum(degrees, 1), count)
    basis = _new_directions(null @ (null.T @ probes), np.zeros((nodes, 0)))
    projected = np.zeros((basis.shape[1], basis.shape[1]))  # The lower triangle of basis.T @ L @ basis.
    candidates, previous = probes, None
    for _ in range(_MAX_CHECKS):
        for _ in range(_BLOCKS_PER_CHECK):
            block = _new_directions(candidates, basis)
            basis = np.hstack([basis, block])
            projected = np.vstack(
                [np.pad(projected, [(0, 0), (0, block.shape[1])]), block.T @ laplacian @ basis]
            )
            candidates = off_null(inverse.solve(off_null(block)))
        values, vectors = np.linalg.eigh(projected)
        result = basis @ (vectors @ canonical_basis(values, vectors.T @ (basis.T @ probes)))
        if previous is not None and np.abs(result - previous).max() < _TOLERANCE:
            return result
        previous = result
    raise IsthmusError(f"the Laplacian encoding of a graph of {nodes:,} nodes did not converge")


def _null_space(adjacency: sparse.csr_array, degrees: np.ndarray) -> sparse.csr_array:
    """A unit column for each component that has an edge, and a zero column for each isolated node."""
    _, component = connected_components(adjacency, directed=False)
    volume = np.maximum(np.bincount(component, degrees), 1)
    return sparse.csr_array((np.sqrt(degrees / volume[component]), (np.arange(len(degrees)), component)))


def _new_directions(candidates: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Orthonormal columns for what the candidates add to the basis, beyond rounding."""
    block = candidates / np.maximum(np.linalg.norm(candidates, axis=0), 1e-300)
    for least in (1e-12, 0.5):  # The second pass removes what rounding left of the basis in the first.
        block, strengths, _ = np.linalg.svd(block - basis @ (basis.T @ block), full_matrices=False)
        block = block[:, strengths > least]
    return block
