"""Morgan fingerprints (ECFP4; Rogers and Hahn, 2010), worked out from molecules' graphs.

The environments are those of RDKit with `includeRedundantEnvironments`, isotopes aside, under another hash.
Reading each SMILES again for RDKit would take twenty times as long. Saved models read these bits, so the
hash must never change.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from isthmus.data.hashing import mix
from isthmus.data.store import GraphStore
from isthmus.errors import IsthmusError
from isthmus.graph import GraphBatch

RADIUS, BITS = 2, 2048
MAX_BITS = 16_384
_INVARIANTS = (0, 2, 3, 4, 8)  # Columns of the atoms' categories: element, degree, charge, hydrogens, ring.
_AT_ONCE = 1_000


def fingerprints(molecules: GraphStore, indices: np.ndarray, bits: int = BITS) -> Any:
    """A sparse matrix of how often each environment occurs in each of these molecules."""
    from scipy import sparse

    blocks = [
        sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), (count, bits))
        for count, rows, columns in _occurrences(molecules, indices, bits)
    ]
    return sparse.vstack(blocks, "csr")


def packed_fingerprints(molecules: GraphStore, bits: int) -> np.ndarray:
    """Which environments occur in each molecule, as uint8 `[molecules, bits / 8]`."""
    if not 0 < bits <= MAX_BITS or bits % 8:
        raise IsthmusError(f"a fingerprint has a multiple of 8 bits, up to {MAX_BITS:,}, not {bits}")
    blocks = [np.zeros((0, bits // 8), np.uint8)]
    for count, rows, columns in _occurrences(molecules, np.arange(len(molecules)), bits):
        present = np.zeros((count, bits), bool)
        present[rows, columns] = True
        blocks.append(np.packbits(present, axis=1))
    return np.concatenate(blocks)


def _occurrences(
    molecules: GraphStore, indices: np.ndarray, bits: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For one block of molecules after another: their number, and the row and bit of each environment."""
    for start in range(0, len(indices), _AT_ONCE):
        batch = molecules.take(indices[start : start + _AT_ONCE])
        count = len(batch.n_node)
        rows = np.tile(np.arange(count).repeat(batch.n_node), RADIUS + 1)
        yield count, rows, (_environments(batch) % np.uint64(bits)).astype(np.int64).ravel()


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
