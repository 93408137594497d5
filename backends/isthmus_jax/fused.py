"""Runs fused programs under JAX's transformations."""

import os
from collections.abc import Sequence
from typing import Any

import jax
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero

from isthmus.graph import Array
from isthmus.ops import Linear
from isthmus.parameters import FlatLayout
from isthmus.tree import map_arrays
from isthmus_jax import ffi, workspace
from isthmus_jax.ops import JaxOps
from isthmus_jax.varying import varying_like
from isthmus_kernels.fused import FusedOps, Request
from isthmus_kernels.program import Program
from isthmus_kernels.recorder import Recorder

# Work is split for the cores that this process may use, and run by as many threads as XLA has.
_THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

jax.tree_util.register_static(Program)  # It travels from the forward pass to the backward with the residuals.


LEAST_SHELVED = 24 << 20
"""Bytes. The allocator reuses XLA's temporary block while that is under 32 MiB."""


class FusedJaxOps(FusedOps, JaxOps):
    def adopt(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return map_arrays(jax.numpy.asarray, arguments)  # JAX narrows NumPy's 64-bit arrays.

    # XLA would compile a copy for each of hundreds of weights, which takes seconds and 130 MB.

    def split_weights(self, layout: FlatLayout, vector: Array) -> dict[str, Array]:
        names, shapes = zip(*layout.shapes, strict=True)
        pieces = self._attempt(Recorder.split, (Linear(vector), shapes))
        return (
            super().split_weights(layout, vector) if pieces is None else dict(zip(names, pieces, strict=True))
        )

    def join_weights(self, layout: FlatLayout, arrays: dict[str, Array]) -> Array:
        vector = self._attempt(Recorder.join, (tuple(Linear(arrays[name]) for name, _ in layout.shapes),))
        return super().join_weights(layout, arrays) if vector is None else vector

    def execute(self, request: Request, arrays: list[Array]) -> tuple[Program, Sequence[Array]] | None:
        if (plain := request.program([False] * len(arrays))) is None:
            return None
        count = len(arrays)
        place: workspace.Place | None = None

        @jax.custom_vjp
        def fused(*inputs: Array) -> list[Array]:
            return ffi.run(plain.launch(False, request.dims, _THREADS), list(inputs))[:-1]

        def forward(*primals: CustomVJPPrimal) -> tuple[list[Array], Any]:
            nonlocal place
            # JAX keeps one structure of residuals for a traced call, however often it is differentiated.
            # So only a trainer, which does that once, may leave out the gradients that aren't wanted.
            once = workspace.is_lent()
            program = request.program([p.perturbed if once else p.value.dtype == "float32" for p in primals])
            assert program is not None  # Whether a block is fusable doesn't depend on its gradients.
            inputs = [primal.value for primal in primals]
            launch = program.launch(False, request.dims, _THREADS)
            place = workspace.claim(size := 4 * launch.results[-2][0][0])
            shelved = self.shelves and not place and LEAST_SHELVED <= size <= ffi.MOST_KEPT
            if shelved:
                *outputs, saved = ffi.run_onto_shelf(launch, inputs)
            else:
                *outputs, saved = ffi.run(launch, inputs, count + len(launch.results) - 2, place)
            ends = [*inputs, *outputs]
            return outputs, (program, [ends[index] for index in program.kept], saved, inputs * shelved)

        def backward(residuals: Any, seeds: list[Any]) -> tuple[Array | None, ...]:
            program, kept, saved, inputs = residuals
            given = [seeds[index] for index in program.differentiable]
            given = [jax.numpy.zeros(s.shape, s.dtype) if isinstance(s, SymbolicZero) else s for s in given]
            launch = program.launch(True, request.dims, _THREADS)
            if inputs:
                again = program.launch_again(request.dims, _THREADS)
                gradients = ffi.run_from_shelf(launch, again, inputs, [*kept, *given, saved])
            else:
                gradients = ffi.run(launch, [*kept, *given, saved], len(kept) + len(given), place)
            return tuple(map(dict(zip(program.receiving, gradients, strict=True)).get, range(count)))

        fused.defvjp(forward, backward, symbolic_zeros=True)
        return plain, fused(*varying_like(arrays, arrays))
