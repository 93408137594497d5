"""Matrix products of tall matrices and small weights.

A BLAS call would pass over memory again for each bias, residual and ReLU, and bring its own threads.
"""

from typing import Any

from isthmus_kernels.cpu.compiler import OK, In, Kernel, Out, Share, Whole, WholeOut, inline
from isthmus_kernels.cpu.memory import at, prefetch, present
from isthmus_kernels.cpu.vector import LANES, load_first, splat, store_first, where

PANEL = max(16, 2 * LANES)
"""The columns in one block of a product. Six rows of them fill most of the CPU's registers."""


@inline
def _block(
    a: Any, across: int, along: int, last: int, b: Any, width: int, depth: int, columns: int, start: Any
) -> Any:
    """Six rows of `start + a @ b`, with `a[i, k]` at `i * across + k * along`. Rows past `last` repeat."""
    a1, a2, a3 = at(a, min(1, last) * across), at(a, min(2, last) * across), at(a, min(3, last) * across)
    a4, a5 = at(a, min(4, last) * across), at(a, min(5, last) * across)
    c0 = c1 = c2 = c3 = c4 = c5 = start
    for k in range(depth):
        row, i = load_first(b, k * width, columns, PANEL), k * along
        c0, c1, c2 = c0 + a[i] * row, c1 + a1[i] * row, c2 + a2[i] * row
        c3, c4, c5 = c3 + a3[i] * row, c4 + a4[i] * row, c5 + a5[i] * row
    return c0, c1, c2, c3, c4, c5


@inline
def _finish(
    block: Any,
    height: int,
    columns: int,
    residual: Any,
    gate: Any,
    y: Any,
    corner: int,
    width: int,
    relu: int,
) -> None:
    for i in range(6):
        if i < height:
            total, place = block[i], corner + i * width
            if present(residual):
                total += load_first(residual, place, columns, PANEL)
            if present(gate):
                total = where(load_first(gate, place, columns, PANEL) <= 0, 0, total)
            if relu:
                total = where(total <= 0, 0, total)
            store_first(y, place, columns, total)


@Kernel
def linear(
    rows: int, first: int, x: In, weight: Whole, bias: Whole, residual: In, gate: In, y: Out,
    depth: int, width: int, relu: int,
) -> int:  # fmt: skip
    """`y = x @ weight + bias + residual`; then zero where `gate`, or with `relu` `y` itself, is at most 0."""
    addend = gate if present(gate) else residual if present(residual) else y
    for row in range(0, rows, 6):
        a, height = at(x, row * depth), rows - row
        for column in range(0, width, PANEL):
            b, columns, corner = at(weight, column), width - column, row * width + column
            # These six rows of `y` are one run of memory, so each block fetches its share of the next six.
            ahead = (row + 6) * width + 6 * column
            for line in range(0, 6 * PANEL, 16):
                prefetch(y, ahead + line)
                prefetch(addend, ahead + line)
                prefetch(x, (row + 6) * depth + 6 * column + line)
            offset = load_first(bias, column, columns, PANEL) if present(bias) else splat(0.0, PANEL)
            if height >= 6 and columns >= PANEL:  # Constants take all the tests for an edge out of the loops.
                block = _block(a, depth, 1, 5, b, width, depth, PANEL, offset)
                _finish(block, 6, PANEL, residual, gate, y, corner, width, relu)
            else:
                block = _block(a, depth, 1, height - 1, b, width, depth, columns, offset)
                _finish(block, height, columns, residual, gate, y, corner, width, relu)
    return OK


@inline
def _add_to(total: Any, place: int, columns: int, first: int, value: Any) -> None:
    store_first(total, place, columns, value if first else value + load_first(total, place, columns, PANEL))


@Kernel
def weight_gradient(rows: int, first: int, x: In, dy: In, share: Share, inputs: int, width: int) -> int:
    """`share += x.T @ dy`, five rows at a time, which wastes less than six on the usual widths."""
    # `x` comes from memory, and is read down its columns. So each block fetches a little of the next tile.
    zeros = splat(0.0, PANEL)
    blocks = max((width + PANEL - 1) // PANEL * ((inputs + 4) // 5), 1)
    upcoming, lines = at(x, rows * inputs), (rows * inputs // 16 + blocks - 1) // blocks
    for column in range(0, width, PANEL):
        columns = width - column
        for row in range(0, inputs, 5):
            for _ in range(lines):
                prefetch(upcoming, 0)
                upcoming = at(upcoming, 16)
            a, b = at(x, row), at(dy, column)
            if columns >= PANEL and inputs - row >= 5:
                block = _block(a, 1, inputs, 4, b, width, rows, PANEL, zeros)[:5]
            else:
                block = _block(a, 1, inputs, inputs - row - 1, b, width, rows, columns, zeros)[:5]
            for i in range(5):
                if row + i < inputs:
                    _add_to(share, (row + i) * width + column, columns, first, block[i])
    return OK


@Kernel
def bias_gradient(rows: int, first: int, dy: In, share: Share, width: int) -> int:
    for column in range(0, width, PANEL):
        total = splat(0.0, PANEL)
        for row in range(rows):
            total += load_first(dy, row * width + column, width - column, PANEL)
        _add_to(share, column, width - column, first, total)
    return OK


@Kernel
def sum_shares(rows: int, first: int, shares: Whole, total: WholeOut, tasks: int, size: int) -> int:
    """Add the tasks' shares in order, so that the sum doesn't depend on which thread took which."""
    for place in range(0, size, PANEL):
        value = splat(0.0, PANEL)
        for task in range(tasks):
            value += load_first(shares, task * size + place, size - place, PANEL)
        store_first(total, place, size - place, value)
    return OK


@Kernel
def transpose(rows: int, first: int, matrix: Whole, flipped: WholeOut, height: int, width: int) -> int:
    for top in range(0, height, 16):
        for column in range(width):
            for row in range(top, min(top + 16, height)):
                flipped[column * height + row] = matrix[row * width + column]
    return OK


@Kernel
def copy(rows: int, first: int, source: Whole, target: WholeOut, start: int, place: int, size: int) -> int:
    for i in range(size):
        target[place + i] = source[start + i]
    return OK
