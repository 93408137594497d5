"""One basis of eigenvectors, whichever signs and rotations the solver happened to return."""

import numpy as np

SAME_EIGENVALUE = 1e-9
"""Eigenvalues closer than this count as one. Rounding separates equal ones by about 1e-15."""


def make_probes(degrees: np.ndarray, count: int) -> np.ndarray:
    """`count` vectors for each graph, as [..., nodes, count], from its clipped degrees [..., nodes].

    The first is the trivial eigenvector. The others are noise that depends on the row and column alone.
    """
    probes = np.empty((*degrees.shape, count))
    probes[..., 0] = np.sqrt(degrees)
    for column in range(1, count):
        # NumPy promises that a bit generator's raw stream never changes; its distributions may.
        probes[..., column] = np.random.PCG64(column).random_raw(degrees.shape[-1]) / 2.0**63 - 1
    return probes


def canonical_basis(values: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    """The matrix that turns a solver's eigenvectors into ours, one column for each probe.

    `values` [..., n] ascend, and `overlaps` [..., n, probes] is `eigenvectors.T @ probes`. Column j is
    probe j, projected onto the eigenspace of eigenvalue j and made orthonormal to the columns before it.
    """
    space = np.cumsum(np.diff(values, prepend=values[..., :1]) > SAME_EIGENVALUE, axis=-1)
    inside = space[..., :, None] == space[..., None, : overlaps.shape[-1]]
    basis, triangle = np.linalg.qr(overlaps * inside)
    return basis * np.copysign(1, triangle.diagonal(axis1=-2, axis2=-1))[..., None, :]
