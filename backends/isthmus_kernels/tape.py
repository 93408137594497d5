"""Stand-in arrays, and a tape that notes kernel calls and derives the backward pass from them."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from isthmus_kernels.cpu import dense, elementwise
from isthmus_kernels.cpu.compiler import Kernel
from isthmus_kernels.plan import Buffer, Call, Dim, Rows, Shares, UnfusableError

OPERATIONS: list[str] = []
"""The names of the operations that have kernels."""


def operation(method: Callable[..., Any]) -> Callable[..., Any]:
    OPERATIONS.append(method.__name__)

    def noted(self: "Tape", *arguments: Any, **options: Any) -> Any:
        self.operations.add(method.__name__)
        return method(self, *arguments, **options)

    return noted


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

    def __add__(self, other: "Value | float") -> "Value":
        return self.tape.add(self, other) if isinstance(other, Value) else self.tape.scale(self, 1, other)

    def __mul__(self, other: "Value | float") -> "Value":
        return (
            self.tape.multiply(self, other) if isinstance(other, Value) else self.tape.scale(self, other, 0)
        )

    def __truediv__(self, other: "Value | float") -> "Value":
        return self.tape.divide(self, other) if isinstance(other, Value) else self * (1 / other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self + -other

    def __neg__(self) -> "Value":
        return self * -1

    def __rsub__(self, other: float) -> "Value":
        return self.tape.scale(self, -1, other)

    __radd__, __rmul__ = __add__, __mul__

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


def is_wide(indices: Value) -> bool:
    require(indices.buffer.dtype in ("int32", "int64"))
    return indices.buffer.dtype == "int64"


def number(value: float) -> tuple[int]:
    """A float32 as a constant word, which a kernel reads through a pointer."""
    require(isinstance(value, int | float))
    return (int(np.array([value, 0], np.float32).view(np.int64)[0]),)


class Tape:
    def __init__(self) -> None:
        self.operations: set[str] = set()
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

    def map_rows(self, kernel: Kernel, x: Value, *others: Value | None, after: tuple[Any, ...] = ()) -> Value:
        """The result, shaped like `x`, of `kernel(x, *others, y, width, *after)`."""
        y = self.new(*x.shape)
        self.call(kernel, x.rows, x, *others, y, x.width, *after)
        return y

    def combine(self, a: Value, b: Value | None = None, gate: Value | None = None) -> Value:
        """`a + b`, or a copy of `a`, zeroed where `gate` is at most zero. It has no gradient of its own."""
        return self.map_rows(elementwise.add, a, b, gate)

    def product(
        self, a: Value, times: Value | None, over: Value | None = None, factor: float = 1, offset: float = 0
    ) -> Value:
        """`a * times / over * factor + offset`. It too has no gradient of its own."""
        return self.map_rows(elementwise.product, a, times, over, after=(number(factor), number(offset)))

    def add(self, a: Value, b: Value | None) -> Value:
        require_floats(a)
        if b is not None:
            require_floats(b, *a.shape)

        def backward(dy: Value) -> None:
            self.contribute(a, dy)
            self.contribute(b, dy)

        return self.differentiable(self.combine(a, b), backward, a, b)

    def scale(self, x: Value, factor: float, offset: float) -> Value:
        require_floats(x)

        def backward(dy: Value) -> None:
            self.contribute(x, dy if factor == 1 else self.product(dy, None, factor=factor))

        return self.differentiable(self.product(x, None, None, factor, offset), backward, x)

    def multiply(self, a: Value, b: Value) -> Value:
        """Of equal shapes, or with one element for each row in one of them."""
        a, b = (b, a) if a.width == 1 else (a, b)
        by_row = b.width != a.width
        require_floats(a)
        require_floats(b, a.rows, *(1 if by_row else size for size in a.shape[1:]))

        def times_b(x: Value) -> Value:
            return self.map_rows(elementwise.scale_rows, x, b) if by_row else self.product(x, b)

        def backward(dy: Value) -> None:
            db = self.new(*b.shape) if by_row else self.product(dy, a)
            if by_row:
                self.call(elementwise.row_dots, a.rows, dy, a, db, a.width)
            self.contribute(a, times_b(dy))
            self.contribute(b, db)

        return self.differentiable(times_b(a), backward, a, b)

    def divide(self, a: Value, b: Value) -> Value:
        require_floats(a)
        require_floats(b, *a.shape)
        y = self.product(a, None, b)

        def backward(dy: Value) -> None:
            da = self.product(dy, None, b)
            self.contribute(a, da)
            self.contribute(b, self.product(da, y, factor=-1))

        return self.differentiable(y, backward, a, b)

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

    def sum_into(
        self, target: Value | None, kernel: Kernel, rows: Rows, read: tuple[Value, ...], *rest: Any
    ) -> None:
        """Contribute a sum over rows to the gradient of a parameter: each task's share, then their total."""
        if target is not None:
            shares = self.new(Shares(rows), prod(target.shape))
            self.call(kernel, rows, *read, shares, *rest)
            self.contribute_shares(target, shares)

    def contribute_shares(self, target: Value, shares: Value) -> None:
        total = self.new(*target.shape)
        self.call(dense.sum_shares, None, shares, total, shares.rows, shares.width)
        self.contribute(target, total)

    def replace_gradient(self, x: Value, dx: Value, gated: bool) -> None:
        self._gradients[x.buffer] = dx
        (self._gated.add if gated else self._gated.discard)(x.buffer)

    def run_backward(self) -> None:
        for y, backward in reversed(self._steps):
            if (dy := self.gradient(y)) is not None:
                backward(self.combine(dy, gate=y) if y.buffer in self.rectified - self._gated else dy)
