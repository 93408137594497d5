"""Masked BatchNorm, as partial sums, a small step that finishes them, and an affine map of the rows.

Rows are always taken relative to a float32 `centre` near their mean, so a large mean costs no accuracy.
"""

from typing import Any

from isthmus.ops import NORM_EPSILON, NORM_MOMENTUM
from isthmus_kernels.cpu.compiler import (
    OK,
    DoubleShare,
    In,
    Kernel,
    Mask,
    Out,
    Whole,
    WholeDoubles,
    WholeOut,
    inline,
)  # fmt: skip
from isthmus_kernels.cpu.dense import PANEL
from isthmus_kernels.cpu.memory import prefetch, present, stack_floats
from isthmus_kernels.cpu.vector import load_first, splat, store, store_first

# The rows of a table of terms, with a column for each feature. `affine` reads the first four.
CENTRE, SLOPE, OFFSET, GAIN, REST, INVERSE = range(6)
TERMS = 6
# The rows of a task's share.
COUNT, FIRST, SECOND = range(3)
SUMS = 3


@Kernel
def moments(
    rows: int, first: int, x: In, dy: In, terms: Whole, mask: Mask, share: DoubleShare, width: int
) -> int:
    """Over the real rows: the sums of `x` and `x²`, or given `dy`, of `dy` and `dy * (x - centre)`."""
    for place in range(SUMS * width if first else 0):
        share[place] = 0
    count = sample = 0
    centres, linears, squares = stack_floats(PANEL), stack_floats(PANEL), stack_floats(PANEL)
    for row in range(rows):
        if mask[row]:
            count, sample = count + 1, row
    for column in range(0, width if count else 0, PANEL):
        columns = min(width - column, PANEL)
        if present(dy):
            centre = load_first(terms, CENTRE * width + column, columns, PANEL)
        else:
            centre = load_first(x, sample * width + column, columns, PANEL)
        linear = square = splat(0.0, PANEL)
        for top in range(0, rows, 8):  # Short sums round less, and don't wait for each other.
            some_linear = some_square = splat(0.0, PANEL)
            for row in range(top, min(top + 8, rows)):
                if mask[row]:
                    centred = load_first(x, row * width + column, columns, PANEL) - centre
                    factor = load_first(dy, row * width + column, columns, PANEL) if present(dy) else centred
                    some_linear, some_square = some_linear + factor, some_square + factor * centred
                    prefetch(x, (rows + row) * width + column)
            linear, square = linear + some_linear, square + some_square
        store(centres, 0, centre)
        store(linears, 0, linear)
        store(squares, 0, square)
        for lane in range(columns):
            # float64 has the room to undo this tile's own centre.
            shift = 0.0 if present(dy) else centres[lane] * 1.0
            share[COUNT * width + column + lane] += count
            share[FIRST * width + column + lane] += linears[lane] + count * shift
            share[SECOND * width + column + lane] += (
                squares[lane] + (2.0 * linears[lane] + count * shift) * shift
            )
    return OK


@inline
def _totals(shares: Any, tasks: int, width: int, column: int) -> tuple[float, float, float]:
    count = linear = square = 0.0
    for task in range(tasks):
        count += shares[(task * SUMS + COUNT) * width + column]
        linear += shares[(task * SUMS + FIRST) * width + column]
        square += shares[(task * SUMS + SECOND) * width + column]
    return max(count, 1.0), linear, square


@Kernel
def forward_terms(
    rows: int, first: int, shares: WholeDoubles, scale: Whole, shift: Whole, old_mean: Whole,
    old_variance: Whole, terms: WholeOut, new_mean: WholeOut, new_variance: WholeOut, tasks: int, width: int,
) -> int:  # fmt: skip
    """The terms that normalise: by the batch's moments, or without them by the running statistics."""
    for c in range(width):
        mean, variance = old_mean[c] * 1.0, old_variance[c] * 1.0
        if present(shares):
            count, linear, square = _totals(shares, tasks, width, c)
            mean = linear / count
            variance = square / count - mean * mean
            variance = 0.0 if variance < 0 else variance
            new_mean[c], new_variance[c] = old_mean[c], old_variance[c]
            if count > 1:
                new_mean[c] += NORM_MOMENTUM * (mean - old_mean[c])
                new_variance[c] += NORM_MOMENTUM * (variance * count / (count - 1) - old_variance[c])
        terms[CENTRE * width + c] = mean
        rest, inverse = mean - terms[CENTRE * width + c], (variance + NORM_EPSILON) ** -0.5
        terms[SLOPE * width + c] = scale[c] * inverse
        terms[OFFSET * width + c] = shift[c] - rest * scale[c] * inverse
        terms[REST * width + c], terms[INVERSE * width + c] = rest, inverse
    return OK


@Kernel
def backward_terms(
    rows: int, first: int, shares: WholeDoubles, forward: Whole, terms: WholeOut, dscale: WholeOut,
    dshift: WholeOut, tasks: int, width: int, training: int,
) -> int:  # fmt: skip
    """The gradients of scale and shift, and the terms with which `affine` gives the gradient of `x`."""
    for c in range(width):
        count, linear, product = _totals(shares, tasks, width, c)
        gain, rest, inverse = (
            forward[SLOPE * width + c],
            forward[REST * width + c],
            forward[INVERSE * width + c],
        )
        along = (product - rest * linear) * inverse
        dscale[c], dshift[c] = along, linear
        slope = -gain * inverse * along / count if training else 0.0
        terms[CENTRE * width + c], terms[GAIN * width + c] = forward[CENTRE * width + c], gain
        terms[SLOPE * width + c] = slope
        terms[OFFSET * width + c] = -gain * linear / count - slope * rest if training else 0.0
    return OK


@Kernel
def affine(rows: int, first: int, x: In, dy: In, terms: Whole, mask: Mask, y: Out, width: int) -> int:
    """`y = slope * (x - centre) + offset`, plus `gain * dy` if that is given; zero where masked."""
    for row in range(rows):
        for column in range(0, width, PANEL):
            columns, place, value = width - column, row * width + column, splat(0.0, PANEL)
            if mask[row]:
                value = load_first(x, place, columns, PANEL)
                value = value - load_first(terms, CENTRE * width + column, columns, PANEL)
                value = value * load_first(terms, SLOPE * width + column, columns, PANEL)
                value += load_first(terms, OFFSET * width + column, columns, PANEL)
                if present(dy):
                    gain = load_first(terms, GAIN * width + column, columns, PANEL)
                    value += gain * load_first(dy, place, columns, PANEL)
            store_first(y, place, columns, value)
    return OK
