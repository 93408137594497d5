"""Stand-in arrays, and a tape that notes kernel calls and derives the backward pass from them."""

from collections.abc import Callable
from math import prod
from typing import Any

from isthmus_kernels.cpu import dense
from isthmus_kernels.cpu.compiler import Kernel
from isthmus_kernels.plan import Buffer, Call, Dim, Rows, UnfusableError


class Value:
    """What a block sees in place of an array. Whatever it lacks makes that block unfusable."""

    def __init__(self, tape: "Tape", buffer: Buffer, shape: tuple[Any, ...]) -> None:
        self.tape, self.buffer, self.shape = tape, buffer, shape

    @property
    def rows(self) -> Rows:
        return self.shape[0]

    @property
    def width(self) -> int:
        return prod(self.shape[1:])

    def reshape(self, shape: tuple[Any, ...]) -> "Value":
        keeps_rows = isinstance(self.rows, Dim)
        require(not keeps_rows or shape[0] is self.rows)
        old, new = self.shape[keeps_rows:], tuple(shape[keeps_rows:])
        require(all(isinstance(size, int) and size >= 0 for size in new) and prod(old) == prod(new))
        return Value(self.tape, self.buffer, tuple(shape))

    def __add__(self, other: "Value") -> "Value":
        return self.tape.add(self, other)

    def __eq__(self, other: object) -> bool:
        raise UnfusableError("there is no kernel for comparisons")


def require(condition: bool) -> None:
    """Kernels trust their arguments' shapes, so all are checked here. The portable path names the fault."""
    if not condition:
        raise UnfusableError("the kernels don't take these shapes or dtypes")


def require_floats(value: Any, *shape: Any) -> None:
    require(
        isinstance(value, Value) and value.buffer.dtype == "float32" and (not shape or value.shape == shape)
    )


class Tape:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.active: set[Buffer] = set()  # The buffers that need a gradient.
        self.rectified: set[Buffer] = set()  # The results of a ReLU.
        self._gradients: dict[Buffer, Value] = {}
        self._gated: set[Buffer] = set()  # Those whose gradient has already passed back through their ReLU.
        self._steps: list[tuple[Value, Callable[[Value], None]]] = []

    def new(self, *shape: Any, dtype: str = "float32") -> Value:
        return Value(self, Buffer(shape, dtype), shape)

    def call(self, kernel: Kernel, rows: Rows | None, *arguments: Any) -> None:
        self.calls.append(
            Call(kernel, rows, tuple(a.buffer if isinstance(a, Value) else a for a in arguments))
        )

    def combine(self, a: Value, b: Value | None = None, gate: Value | None = None) -> Value:
        """`a + b`, or a copy of `a`, zeroed where `gate` is at most zero. It has no gradient of its own."""
        y = self.new(*a.shape)
        self.call(dense.add, a.rows, a, b, gate, y, a.width)
        return y

    def add(self, a: Value, b: Value | None) -> Value:
        require_floats(a)
        if b is not None:
            require_floats(b, *a.shape)

        def backward(dy: Value) -> None:
            self.contribute(a, dy)
            self.contribute(b, dy)

        return self.differentiable(self.combine(a, b), backward, a, b)

    def differentiable(self, y: Value, backward: Callable[[Value], None], *inputs: Value | None) -> Value:
        """Say that `backward(dy)` hands the gradient of `y` on to `inputs`, with `contribute`."""
        if any(x is not None and x.buffer in self.active for x in inputs):
            self.active.add(y.buffer)
            self._steps.append((y, backward))
        return y

    def gradient(self, x: Value) -> Value | None:
        """What has so far been contributed to `x`."""
        found = self._gradients.get(x.buffer)
        return None if found is None else found.reshape(x.shape)

    def contribute(self, x: Value | None, dx: Value) -> None:
        """Add `dx` to the gradient of `x`. If none is needed, the calls that made `dx` are later dropped."""
        if x is not None:
            earlier = self.gradient(x)
            self.replace_gradient(x, dx if earlier is None else self.combine(earlier, dx), gated=False)

    def replace_gradient(self, x: Value, dx: Value, gated: bool) -> None:
        self._gradients[x.buffer] = dx
        (self._gated.add if gated else self._gated.discard)(x.buffer)

    def run_backward(self) -> None:
        for y, backward in reversed(self._steps):
            if (dy := self.gradient(y)) is not None:
                backward(self.combine(dy, gate=y) if y.buffer in self.rectified - self._gated else dy)
