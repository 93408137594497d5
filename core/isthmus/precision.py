"""Training with the linear maps in bfloat16. Weights, optimiser state and all else stay float32."""

from collections.abc import Callable
from typing import Any

from isthmus.backend import Backend, Objective
from isthmus.graph import Array
from isthmus.mixing import mixed_in
from isthmus.ops import Linear, Ops, Result


def in_bfloat16(objective: Objective, backend: Backend) -> Objective:
    half = backend.bfloat16()

    class Rounding(Ops):
        def linear(self, x: Array, layer: Linear, residual: Array | None = None, relu: bool = False) -> Array:
            y = self.cast(self.cast(x, half) @ self.cast(layer.weight, half), x)
            for term in (layer.bias, residual):
                y = y if term is None else y + term
            return self.relu(y) if relu else y

        def fuse(self, block: Callable[..., Result], *arguments: Any) -> Result:
            return block(self, *arguments)  # A fused block would multiply in float32.

    return lambda ops, weights, inputs: objective(mixed_in(Rounding, ops), weights, inputs)
