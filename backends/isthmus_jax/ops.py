"""The portable path: `jax.numpy` and Jraph's segment operations, on any device and in any precision."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from isthmus.graph import Array, check_range
from isthmus.ops import Ops, Segments
from isthmus.parameters import FlatLayout
from isthmus_jax.banded import attend_within
from isthmus_jax.varying import varying_like

PRECISION = "highest"
"""Of matrix products. A GPU would otherwise multiply float32 in TF32, which PyTorch doesn't."""


class JaxOps(Ops):
    shelves = False
    """Whether the fused path keeps a large saved arena on the one shelf that outlasts a call. A backward pass
    that finds it replaced repeats its forward pass, so this pays where a step has one large block."""

    def constant(self, value: np.ndarray, like: Array) -> Array:
        return jnp.asarray(value, like.dtype)

    def cast(self, x: Array, like: Array) -> Array:
        return x.astype(like.dtype)

    def exp(self, x: Array) -> Array:
        return jnp.exp(x)

    def log(self, x: Array) -> Array:
        return jnp.log(x)

    def sqrt(self, x: Array) -> Array:
        return jnp.sqrt(x)

    def where(self, condition: Array, chosen: Array | float, otherwise: Array | float) -> Array:
        return jnp.where(condition, chosen, otherwise)

    def sum(self, x: Array, axis: int) -> Array:
        return jnp.sum(x, axis)

    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        return jnp.concatenate(arrays, axis)

    def stop_gradient(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x)

    def owners(self, counts: Array, total: int) -> Array:
        ends = jnp.cumsum(counts)
        return jnp.searchsorted(ends, jnp.arange(total), side="right", method="scan_unrolled")

    def take(self, x: Array, indices: Array) -> Array:
        if not indices.size:
            return jnp.zeros((0, *x.shape[1:]), x.dtype)
        return jnp.asarray(x).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def segment_sum(self, x: Array, segments: Segments) -> Array:
        return jraph.segment_sum(x, segments.ids, segments.size)

    def segment_max(self, x: Array, segments: Segments) -> Array:
        filled = self.segment_count(segments, segments.ids) > 0
        peak = jraph.segment_max(x, segments.ids, segments.size)
        return jnp.where(filled.reshape((segments.size,) + (1,) * (x.ndim - 1)), peak, 0)

    def _attend_within(self, q: Array, k: Array, v: Array, ids: Array) -> Array:
        return attend_within(q, k, v, ids)

    def split_weights(self, layout: FlatLayout, vector: Array) -> dict[str, Array]:
        return layout.split(vector)

    def join_weights(self, layout: FlatLayout, arrays: dict[str, Array]) -> Array:
        # Without the barrier XLA would repeat the concatenation, element by element, in each of Adam's loops.
        return jax.lax.optimization_barrier(layout.join(arrays, jnp.concatenate))

    def checked(self, indices: Array, limit: int, what: str) -> Array:
        if not indices.size:
            return indices
        if not isinstance(indices, jax.core.Tracer):
            return super().checked(np.asarray(indices), limit, what)

        def on_host(values: np.ndarray) -> np.ndarray:
            check_range(np.asarray(values), limit, what)
            return values

        def fail(values: Array) -> Array:
            same = jax.ShapeDtypeStruct(values.shape, values.dtype)
            return varying_like(
                [jax.pure_callback(on_host, same, values, vmap_method="sequential")], [values]
            )[0]

        # XLA clamps a bad index in silence. Only a batch that holds one goes back to Python, to raise.
        return jax.lax.cond(jnp.any((indices < 0) | (indices >= limit)), fail, lambda values: values, indices)
