"""The reference backend: plain NumPy in float64. With `Ops`, it is the executable spec."""

from collections.abc import Sequence

import numpy as np

from isthmus.backend import Backend
from isthmus.graph import Array
from isthmus.ops import Ops, Segments


class ReferenceOps(Ops):
    def constant(self, value: np.ndarray, like: Array) -> Array:
        return np.asarray(value, like.dtype)

    def cast(self, x: Array, like: Array) -> Array:
        return x.astype(like.dtype)

    def exp(self, x: Array) -> Array:
        return np.exp(x)

    def log(self, x: Array) -> Array:
        return np.log(x)

    def sqrt(self, x: Array) -> Array:
        return np.sqrt(x)

    def where(self, condition: Array, chosen: Array | float, otherwise: Array | float) -> Array:
        return np.where(condition, chosen, otherwise)

    def sum(self, x: Array, axis: int) -> Array:
        return np.sum(x, axis)

    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        return np.concatenate(arrays, axis)

    def stop_gradient(self, x: Array) -> Array:
        return x

    def owners(self, counts: Array, total: int) -> Array:
        return np.repeat(np.arange(len(counts), dtype=np.int32), counts)

    def take(self, x: Array, indices: Array) -> Array:
        return x[indices]

    def segment_sum(self, x: Array, segments: Segments) -> Array:
        total = np.zeros((segments.size, *x.shape[1:]), x.dtype)
        np.add.at(total, segments.ids, x)
        return total

    def segment_max(self, x: Array, segments: Segments) -> Array:
        peak = np.zeros((segments.size, *x.shape[1:]), x.dtype)
        peak[segments.ids] = -np.inf
        with np.errstate(invalid="ignore"):
            np.maximum.at(peak, segments.ids, x)
        return peak

    def _attend_within(self, q: Array, k: Array, v: Array, ids: Array) -> Array:
        attend, starts = super()._attend_within, np.flatnonzero(np.diff(ids)) + 1
        return np.concatenate(list(map(attend, *(np.split(x, starts) for x in (q, k, v, ids)))))


class ReferenceBackend(Backend):
    name = "reference"
    spec_version = 1
    packages = ("numpy",)
    ops = ReferenceOps()

    def from_numpy(self, array: np.ndarray) -> Array:
        return np.asarray(array, np.float64 if array.dtype.kind == "f" else None)

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.asarray(array)
