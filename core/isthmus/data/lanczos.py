"""The Laplacian's low eigenvectors for one large graph, by block Lanczos.

A solver that starts from one vector, as ARPACK does, can miss copies of a repeated eigenvalue, and no
solver can afford all 100,000 of a star's. But `eigenbasis` needs only the probes' projections onto each
eigenspace, and those are just what a Krylov space that starts from the probes converges to.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from isthmus.data.eigenbasis import canonical_basis, make_probes
from isthmus.errors import IsthmusError

Filter: TypeAlias = Callable[[np.ndarray], np.ndarray]
"""A function of the Laplacian that favours its low eigenvalues, applied to some columns."""

_TOLERANCE = 1e-7  # On the change in any entry of the result, from one check to the next.
_BLOCKS_PER_CHECK = 3
_MAX_CHECKS = 25
_CHEAP_FACTORS = 5e10  # Multiplications.
_SMOOTHING_STEPS = 32
_SHIFT = 1e-10  # It makes the Laplacian invertible.


def sparse_eigenvectors(nodes: int, senders: np.ndarray, receivers: np.ndarray, count: int) -> np.ndarray:
    """The graph's first `count` eigenvectors, as the dense solver would give them."""
    listed = sparse.csr_array((senders != receivers, (senders, receivers)), shape=(nodes, nodes))
    adjacency = (listed + listed.T).astype(np.float64)
    degrees = adjacency.sum(axis=1)
    scale = sparse.diags_array(np.maximum(degrees, 1) ** -0.5)
    laplacian = (sparse.eye_array(nodes) - scale @ adjacency @ scale).tocsr()
    null, probes = _null_space(adjacency, degrees), make_probes(np.maximum(degrees, 1), count)
    for low_pass in _filters(laplacian):
        if (vectors := _iterate(laplacian, null, probes, low_pass)) is not None:
            return vectors
    raise IsthmusError(f"the Laplacian encoding of a graph of {nodes:,} nodes did not converge")


def _null_space(adjacency: sparse.csr_array, degrees: np.ndarray) -> sparse.csr_array:
    """A unit column for each component that has an edge, and a zero column for each isolated node."""
    _, component = connected_components(adjacency, directed=False)
    volume = np.maximum(np.bincount(component, degrees), 1)
    return sparse.csr_array((np.sqrt(degrees / volume[component]), (np.arange(len(degrees)), component)))


def _filters(laplacian: sparse.csr_array) -> Iterator[Filter]:
    """The filters to try, in order.

    The inverse always converges, and is cheap for chains, meshes and proteins. A well-connected graph's
    factors are nearly dense, but its eigenvalues lie far enough from 0 for plain smoothing to do.
    """
    identity = sparse.eye_array(laplacian.shape[0])
    if _factor_cost(laplacian) > _CHEAP_FACTORS:
        step = identity - laplacian / 2

        def smooth(block: np.ndarray) -> np.ndarray:
            for _ in range(_SMOOTHING_STEPS):
                block = step @ block
            return block

        yield smooth
    shifted = (laplacian + _SHIFT * identity).tocsc()
    yield splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve


def _factor_cost(laplacian: sparse.csr_array) -> float:
    """Roughly, at most: the work of a banded factorisation, and that of ordering the rows around hubs."""
    place = np.argsort(reverse_cuthill_mckee(laplacian, symmetric_mode=True))
    widths = place - np.minimum.reduceat(place[laplacian.indices], laplacian.indptr[:-1])
    return float(np.sum(widths**2.0 + 10 * np.diff(laplacian.indptr) ** 2.0))


def _iterate(
    laplacian: sparse.csr_array, null: sparse.csr_array, probes: np.ndarray, low_pass: Filter
) -> np.ndarray | None:
    """Grow the Krylov space until the result stops changing, or give up."""

    def off_null(vectors: np.ndarray) -> np.ndarray:
        # The null space is known, and is kept out of the filter because it would swamp the rest.
        return vectors - null @ (null.T @ vectors)

    basis = _new_directions(null @ (null.T @ probes), probes[:, :0])
    projected = np.zeros((basis.shape[1], basis.shape[1]))  # The lower triangle of basis.T @ L @ basis.
    candidates, previous = probes, None
    for _ in range(_MAX_CHECKS):
        for _ in range(_BLOCKS_PER_CHECK):
            block = _new_directions(candidates, basis)
            basis = np.hstack([basis, block])
            projected = np.pad(projected, (0, block.shape[1]))
            projected[len(projected) - block.shape[1] :] = block.T @ laplacian @ basis
            candidates = off_null(low_pass(off_null(block)))
        values, vectors = np.linalg.eigh(projected)
        result = basis @ (vectors @ canonical_basis(values, vectors.T @ (basis.T @ probes)))
        if previous is not None and np.abs(result - previous).max() < _TOLERANCE:
            return result
        previous = result
    return None


def _new_directions(candidates: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Orthonormal columns for what the candidates add to the basis, beyond rounding."""
    block = candidates / np.maximum(np.linalg.norm(candidates, axis=0), 1e-300)
    for least in (1e-12, 0.5):  # The second pass removes what rounding left of the basis in the first.
        block, strengths, _ = np.linalg.svd(block - basis @ (basis.T @ block), full_matrices=False)
        block = block[:, strengths > least]
    return block
