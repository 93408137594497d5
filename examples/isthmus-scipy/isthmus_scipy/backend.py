"""A backend for inference in float32, which keeps each set of segments as a sparse matrix."""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array

from isthmus.backend import Backend
from isthmus.ops import Edges, Ops, Segments


class ScipyOps(Ops):
    def constant(self, value: ndarray, like: ndarray) -> ndarray:
        return np.asarray(value, like.dtype)

    def cast(self, x: ndarray, like: ndarray) -> ndarray:
        return x.astype(like.dtype)

    def exp(self, x: ndarray) -> ndarray:
        return np.exp(x)

    def log(self, x: ndarray) -> ndarray:
        return np.log(x)

    def sqrt(self, x: ndarray) -> ndarray:
        return np.sqrt(x)

    def where(self, condition: ndarray, chosen: ndarray | float, otherwise: ndarray | float) -> ndarray:
        return np.where(condition, chosen, otherwise)

    def sum(self, x: ndarray, axis: int) -> ndarray:
        return x.sum(axis)

    def concat(self, arrays: Sequence[ndarray], axis: int) -> ndarray:
        return np.concatenate(arrays, axis)

    def stop_gradient(self, x: ndarray) -> ndarray:
        return x

    def owners(self, counts: ndarray, total: int) -> ndarray:
        return np.repeat(np.arange(len(counts)), counts)

    def take(self, x: ndarray, indices: ndarray) -> ndarray:
        return x[indices]

    def segments(self, ids: ndarray, size: int) -> Segments:
        """Adds a `[segments, rows]` matrix of ones. It is built once a batch, and all layers share it."""
        segments, rows = super().segments(ids, size), len(ids)
        members = csr_array((np.ones(rows, np.float32), (ids, np.arange(rows))), (size, rows))
        return segments._replace(sort=members)

    def segment_sum(self, x: ndarray, segments: Segments) -> ndarray:
        return _product(segments.sort, x)

    def segment_max(self, x: ndarray, segments: Segments) -> ndarray:
        members, peaks = segments.sort, np.zeros((segments.size, *x.shape[1:]), x.dtype)
        filled = np.diff(members.indptr) > 0
        peaks[filled] = np.maximum.reduceat(x[members.indices], members.indptr[:-1][filled])
        return peaks

    def spmm(self, weights: ndarray | None, v: ndarray, edges: Edges) -> ndarray:
        """Overrides a composite: the adjacency matrix sums the messages without making a row for each."""
        if weights is not None:
            return super().spmm(weights, v, edges)
        return _product(edges.receivers.sort @ edges.senders.sort.T, v)


def _product(matrix: csr_array, x: ndarray) -> ndarray:
    """`matrix @ x`, for an `x` of any rank."""
    return (matrix @ x.reshape(len(x), prod(x.shape[1:]))).reshape(matrix.shape[0], *x.shape[1:])


class ScipyBackend(Backend):
    name = "scipy"
    spec_version = 1
    packages = ("scipy", "numpy")
    ops = ScipyOps()

    def from_numpy(self, array: ndarray) -> ndarray:
        return np.asarray(array, np.float32 if array.dtype.kind == "f" else None)

    def to_numpy(self, array: ndarray) -> ndarray:
        return np.asarray(array)
