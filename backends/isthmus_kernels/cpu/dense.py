"""Matrix products of tall matrices and small weights.

A BLAS call would pass over memory again for each bias, residual and ReLU, and bring its own threads.
"""

from typing import Any

from isthmus_kernels.cpu.across import SQUARE, transpose_square
from isthmus_kernels.cpu.compiler import OK, In, Kernel, Out, Share, Whole, WholeOut, inline
from isthmus_kernels.cpu.memory import at, prefetch, present
from isthmus_kernels.cpu.vector import LANES, load_first, splat, store_first, where

PANEL = max(16, 2 * LANES)
"""The columns in one block of a product. Six rows of them fill most of the CPU's registers."""
LAST_PANEL = PANEL + LANES if LANES == 16 else PANEL
"""AVX-512 has the registers for a wider block, which saves a half-empty one at the end of a row."""


@inline
def _panels(width: int) -> int:
    """How many blocks cover a row, if the last may be as wide as `LAST_PANEL`."""
    return max((width - LAST_PANEL + 2 * PANEL - 1) // PANEL, 1)


@inline
def _block(
    a: Any, across: int, along: int, last: int, b: Any, width: int, depth: int, columns: int, start: Any,
    lanes: int,
) -> Any:  # fmt: skip
    """Six rows of `start + a @ b`, with `a[i, k]` at `i * across + k * along`. Rows past `last` repeat."""
    a1, a2, a3 = at(a, min(1, last) * across), at(a, min(2, last) * across), at(a, min(3, last) * across)
    a4, a5 = at(a, min(4, last) * across), at(a, min(5, last) * across)
    c0 = c1 = c2 = c3 = c4 = c5 = start
    for k in range(depth):
        row, i = load_first(b, k * width, columns, lanes), k * along
        c0, c1, c2 = c0 + a[i] * row, c1 + a1[i] * row, c2 + a2[i] * row
        c3, c4, c5 = c3 + a3[i] * row, c4 + a4[i] * row, c5 + a5[i] * row
    return c0, c1, c2, c3, c4, c5


@inline
def _linear_block(operands: Any, row: int, column: int, height: int, columns: int, lanes: int) -> None:
    x, weight, bias, residual, gate, y, depth, width, relu = operands
    offset = load_first(bias, column, columns, lanes) if present(bias) else splat(0.0, lanes)
    a, b = at(x, row * depth), at(weight, column)
    block = _block(a, depth, 1, height - 1, b, width, depth, columns, offset, lanes)
    for i in range(6):
        if i < height:
            total, place = block[i], (row + i) * width + column
            if present(residual):
                total += load_first(residual, place, columns, lanes)
            if present(gate):
                total = where(load_first(gate, place, columns, lanes) <= 0, 0, total)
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
    operands, panels = (x, weight, bias, residual, gate, y, depth, width, relu), _panels(width)
    for row in range(0, rows, 6):
        height = rows - row
        for column in range(0, panels * PANEL, PANEL):
            columns = width - column
            # These six rows of `y` are one run of memory, so each block fetches its share of the next six.
            ahead = (row + 6) * width + 6 * column
            for line in range(0, 6 * (columns if columns <= LAST_PANEL else PANEL), 16):
                prefetch(y, ahead + line)
                prefetch(addend, ahead + line)
                prefetch(x, (row + 6) * depth + 6 * column + line)
            if LAST_PANEL > PANEL and PANEL < columns <= LAST_PANEL:
                _linear_block(operands, row, column, height, columns, LAST_PANEL)
            elif height >= 6 and columns >= PANEL:  # Constants take the tests for an edge out of the loops.
                _linear_block(operands, row, column, 6, PANEL, PANEL)
            else:
                _linear_block(operands, row, column, height, columns, PANEL)
    return OK


@inline
def _add_to(total: Any, place: int, columns: int, first: int, value: Any, lanes: int) -> None:
    store_first(total, place, columns, value if first else value + load_first(total, place, columns, lanes))


@inline
def _gradient_block(operands: Any, row: int, column: int, height: int, columns: int, lanes: int) -> None:
    rows, first, x, dy, share, inputs, width = operands
    a, b = at(x, row), at(dy, column)
    block = _block(a, 1, inputs, height - 1, b, width, rows, columns, splat(0.0, lanes), lanes)[:5]
    for i in range(5):
        if i < height:
            _add_to(share, (row + i) * width + column, columns, first, block[i], lanes)


@Kernel
def weight_gradient(rows: int, first: int, x: In, dy: In, share: Share, inputs: int, width: int) -> int:
    """`share += x.T @ dy`, five rows at a time, which wastes less than six on the usual widths."""
    # `x` comes from memory, and is read down its columns. So each block fetches a little of the next tile.
    operands, panels = (rows, first, x, dy, share, inputs, width), _panels(width)
    blocks = max(panels * ((inputs + 4) // 5), 1)
    upcoming, lines = at(x, rows * inputs), (rows * inputs // 16 + blocks - 1) // blocks
    for column in range(0, panels * PANEL, PANEL):
        columns = width - column
        for row in range(0, inputs, 5):
            for _ in range(lines):
                prefetch(upcoming, 0)
                upcoming = at(upcoming, 16)
            if LAST_PANEL > PANEL and PANEL < columns <= LAST_PANEL:
                _gradient_block(operands, row, column, inputs - row, columns, LAST_PANEL)
            elif columns >= PANEL and inputs - row >= 5:
                _gradient_block(operands, row, column, 5, PANEL, PANEL)
            else:
                _gradient_block(operands, row, column, inputs - row, columns, PANEL)
    return OK


@Kernel
def bias_gradient(rows: int, first: int, dy: In, share: Share, width: int) -> int:
    for column in range(0, width, PANEL):
        total = splat(0.0, PANEL)
        for row in range(rows):
            total += load_first(dy, row * width + column, width - column, PANEL)
        _add_to(share, column, width - column, first, total, PANEL)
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
    for left in range(0, width, SQUARE):
        for top in range(0, height, SQUARE):
            if top + SQUARE <= height and left + SQUARE <= width:
                transpose_square(
                    at(matrix, top * width + left), width, at(flipped, left * height + top), height
                )
                continue
            for column in range(left, min(left + SQUARE, width)):
                for row in range(top, min(top + SQUARE, height)):
                    flipped[column * height + row] = matrix[row * width + column]
    return OK


@Kernel
def copy(rows: int, first: int, source: Whole, target: WholeOut, start: int, place: int, size: int) -> int:
    for i in range(size):
        target[place + i] = source[start + i]
    return OK
