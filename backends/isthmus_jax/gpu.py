"""Launches the Triton kernels through jax-triton, under JAX's reverse mode."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from isthmus.graph import Array
from isthmus.ops import Edges, Segments
from isthmus.tree import arrays_in, map_arrays
from isthmus_jax.ops import JaxOps
from isthmus_jax.varying import varying_like
from isthmus_kernels.gpu.launches import Output
from isthmus_kernels.gpu.ops import Rule, TritonOps


class TritonJaxOps(TritonOps, JaxOps):
    float32 = jnp.float32

    def differentiable(self, rule: Rule, index: Segments | Edges, *inputs: Array) -> Array:
        # The index's arrays must be arguments, while its sizes must not become tracers.
        def rebuilt(arrays: list[Array]) -> Any:
            return map_arrays(partial(next, iter(arrays)), index)

        def forward(arrays: list[Array], *inputs: Array) -> tuple[Array, Any]:
            results = rule.forward(self, rebuilt(arrays), *inputs)
            return results[0], (arrays, rule.kept(inputs, results))

        def backward(residuals: Any, seed: Array) -> tuple[Array | None, ...]:
            arrays, kept = residuals
            return None, *rule.backward(self, rebuilt(arrays), seed, *kept)

        operation = jax.custom_vjp(lambda *arguments: forward(*arguments)[0])
        operation.defvjp(forward, backward)
        given = arrays_in((index, inputs))
        return operation(*map_arrays(lambda x: varying_like([x], given)[0], (arrays_in(index), *inputs)))

    def launch(
        self, kernel: Any, programs: int, inputs: Sequence[Any], outputs: Sequence[Output], **constants: int
    ) -> Sequence[Array]:
        from jax_triton import triton_call

        inputs = map_arrays(jnp.asarray, inputs)
        wanted = [jax.ShapeDtypeStruct(*output) for output in outputs]
        results = triton_call(*inputs, kernel=kernel, out_type=wanted, grid=programs, **constants)
        return varying_like(results, arrays_in(inputs))

    def arange(self, stop: int, like: Array) -> Array:
        return jnp.arange(stop, dtype=like.dtype)

    def sort(self, x: Array) -> tuple[Array, Array]:
        x = jnp.asarray(x, jnp.int32)
        return jax.lax.sort_key_val(x, jnp.arange(len(x), dtype=jnp.int32))

    def searchsorted(self, ordered: Array, values: Array) -> Array:
        return jnp.searchsorted(ordered, values, method="scan_unrolled")
