"""Morgan count fingerprints (ECFP4; Rogers and Hahn, 2010), worked out from molecules' graphs.

The environments are those of RDKit with `includeRedundantEnvironments`, isotopes aside, under another hash.
Reading each SMILES again for RDKit would take twenty times as long.
"""

from typing import Any

import numpy as np

from isthmus.data.hashing import mix
from isthmus.data.store import GraphStore
from isthmus.graph import GraphBatch

RADIUS, BITS = 2, 2048
_INVARIANTS = (0, 2, 3, 4, 8)  # Columns of the atoms' categories: element, degree, charge, hydrogens, ring.
_AT_ONCE = 1_000


def fingerprints(molecules: GraphStore, indices: np.ndarray, bits: int = BITS) -> Any:
    """A sparse matrix of how often each environment occurs in each of these molecules."""
    from scipy import sparse

    blocks = []
    for start in range(0, len(indices), _AT_ONCE):
        batch = molecules.take(indices[start : start + _AT_ONCE])
        columns = (_environments(batch) % np.uint64(bits)).astype(np.int64).ravel()
        rows = np.tile(np.arange(len(batch.n_node)).repeat(batch.n_node), RADIUS + 1)
        ones = np.ones(len(rows), np.float32)
        blocks.append(sparse.csr_matrix((ones, (rows, columns)), (len(batch.n_node), bits)))
    return sparse.vstack(blocks, "csr")


def _environments(batch: GraphBatch) -> np.ndarray:
    """`[RADIUS + 1, atoms]`: a hash of all that lies within each number of bonds from an atom."""
    atoms = np.zeros(len(batch.nodes.categories), np.uint64)
    for column in _INVARIANTS:
        atoms = mix(atoms + batch.nodes.categories[:, column].astype(np.uint64))
    orders, layers = batch.edges.categories[:, 0].astype(np.uint64), [atoms]
    for _ in range(RADIUS):
        totals = layers[-1].copy()
        np.add.at(totals, batch.receivers, mix(layers[-1][batch.senders] + orders))
        layers.append(mix(totals))
    return np.stack(layers)
