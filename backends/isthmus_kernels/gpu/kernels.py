"""The Triton kernels. Each reads float32 or bfloat16, computes in float32 and writes every result once.

Arrays are `[rows, HEADS, SIZE]`. A *lane* is one head of one row, and a program takes `LANES` of them, so
only the head size is padded, to `COLUMNS`. Positions are 64-bit, and an index out of range reads as zeros.

A reduction takes each *piece*, the rows from one offset to the next, in order. With `EDGES` the rows are
edges, in the sorted `order`; without, they are the pieces of the pass before. Outputs follow inputs, as
jax-triton needs.
"""

# Triton reads annotations, and would take any but `constexpr` as an argument's type.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

_kernel = triton.jit(do_not_specialize=["count", "sources", "targets"])


@triton.jit
def _lanes(count, HEADS: tl.constexpr, LANES: tl.constexpr):
    """This program's lanes: their rows, their heads, and which of them exist."""
    lane = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    row = lane // HEADS
    return row, lane % HEADS, row < count


@triton.jit
def _index(indices, position, live):
    return tl.load(indices + position, live, 0).to(tl.int64)


@triton.jit
def _read(x, row, rows, head, live, HEADS: tl.constexpr, SIZE: tl.constexpr, COLUMNS: tl.constexpr):
    column = tl.arange(0, COLUMNS)[None, :]
    inside = (live & (row >= 0) & (row < rows))[:, None] & (column < SIZE)
    return tl.load(x + (row * HEADS + head)[:, None] * SIZE + column, inside, 0.0).to(tl.float32)


@triton.jit
def _write(x, values, lane, live, SIZE: tl.constexpr, COLUMNS: tl.constexpr):
    column = tl.arange(0, COLUMNS)[None, :]
    tl.store(x + lane[:, None] * SIZE + column, values, live[:, None] & (column < SIZE))


@_kernel
def aggregate(
    x,
    weights,
    senders,
    order,
    offsets,
    count,
    sources,
    sums,
    EDGES: tl.constexpr,
    GATHER: tl.constexpr,
    WEIGHTED: tl.constexpr,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    COLUMNS: tl.constexpr,
    LANES: tl.constexpr,
):
    """Each piece's sum of `weights[edge] * x[senders[edge]]`, or without `GATHER` of `x[edge]`."""
    piece, head, exists = _lanes(count, HEADS, LANES)
    start = _index(offsets, piece, exists)
    length = _index(offsets, piece + 1, exists) - start
    total = tl.zeros((LANES, COLUMNS), tl.float32)
    step, longest = 0, tl.max(length, 0)
    while step < longest:
        live = step < length
        edge = _index(order, start + step, live) if EDGES else start + step
        source = _index(senders, edge, live) if GATHER else edge
        term = _read(x, source, sources, head, live, HEADS, SIZE, COLUMNS)
        if WEIGHTED:
            term *= tl.load(weights + edge * HEADS + head, live, 0.0).to(tl.float32)[:, None]
        total += term
        step += 1
    _write(sums, total, piece * HEADS + head, exists, SIZE, COLUMNS)


@_kernel
def edge_dots(
    q,
    k,
    senders,
    receivers,
    count,
    sources,
    targets,
    dots,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    COLUMNS: tl.constexpr,
    LANES: tl.constexpr,
):
    """`q[receiver] · k[sender]` for each edge and head."""
    edge, head, live = _lanes(count, HEADS, LANES)
    query = _read(q, _index(receivers, edge, live), targets, head, live, HEADS, SIZE, COLUMNS)
    key = _read(k, _index(senders, edge, live), sources, head, live, HEADS, SIZE, COLUMNS)
    tl.store(dots + edge * HEADS + head, tl.sum(query * key, 1), live)


@triton.jit
def _absorb(peak, total, mixed, score, weight, value):
    """The online softmax: add `weight` and `value`, times `exp(score)`, to sums kept over `exp(peak)`."""
    higher = tl.where(score > peak, score, peak)
    shift = tl.where(higher == -float("inf"), 0.0, higher)
    old, new = tl.exp(peak - shift), tl.exp(score - shift)
    return higher, total * old + weight * new, mixed * old[:, None] + value * new[:, None]


@triton.jit
def _write_softmax(
    outputs, peaks, totals, peak, total, mixed, lane, exists, SIZE: tl.constexpr, COLUMNS: tl.constexpr
):
    _write(outputs, mixed / tl.where(total == 0, 1.0, total)[:, None], lane, exists, SIZE, COLUMNS)
    tl.store(peaks + lane, peak, exists)
    tl.store(totals + lane, total, exists)


@_kernel
def attend(
    q,
    k,
    v,
    bias,
    senders,
    receivers,
    order,
    offsets,
    count,
    sources,
    targets,
    outputs,
    peaks,
    totals,
    scores,
    BIASED: tl.constexpr,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    COLUMNS: tl.constexpr,
    LANES: tl.constexpr,
):
    """Attention over each piece of edges, with its highest score and its sum of `exp(score - peak)`."""
    piece, head, exists = _lanes(count, HEADS, LANES)
    start = _index(offsets, piece, exists)
    length = _index(offsets, piece + 1, exists) - start
    receiver = _index(receivers, _index(order, start, length > 0), length > 0)
    query = _read(q, receiver, targets, head, length > 0, HEADS, SIZE, COLUMNS)
    peak = tl.full((LANES,), -float("inf"), tl.float32)
    total, mixed = tl.zeros((LANES,), tl.float32), tl.zeros((LANES, COLUMNS), tl.float32)
    step, longest = 0, tl.max(length, 0)
    while step < longest:
        live = step < length
        edge = _index(order, start + step, live)
        sender = _index(senders, edge, live)
        score = tl.sum(query * _read(k, sender, sources, head, live, HEADS, SIZE, COLUMNS), 1) * SIZE**-0.5
        if BIASED:
            score += tl.load(bias + edge * HEADS + head, live, 0.0).to(tl.float32)
        tl.store(scores + edge * HEADS + head, score, live)
        value = _read(v, sender, sources, head, live, HEADS, SIZE, COLUMNS)
        peak, total, mixed = _absorb(peak, total, mixed, tl.where(live, score, -float("inf")), 1.0, value)
        step += 1
    _write_softmax(outputs, peaks, totals, peak, total, mixed, piece * HEADS + head, exists, SIZE, COLUMNS)


@_kernel
def merge_attention(
    partial_outputs,
    partial_peaks,
    partial_totals,
    offsets,
    count,
    sources,
    outputs,
    peaks,
    totals,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    COLUMNS: tl.constexpr,
    LANES: tl.constexpr,
):
    """What `attend` would give for each run of pieces taken as one."""
    piece, head, exists = _lanes(count, HEADS, LANES)
    start = _index(offsets, piece, exists)
    length = _index(offsets, piece + 1, exists) - start
    peak = tl.full((LANES,), -float("inf"), tl.float32)
    total, mixed = tl.zeros((LANES,), tl.float32), tl.zeros((LANES, COLUMNS), tl.float32)
    step, longest = 0, tl.max(length, 0)
    while step < longest:
        live, part = step < length, start + step
        score = tl.load(partial_peaks + part * HEADS + head, live, -float("inf"))
        weight = tl.load(partial_totals + part * HEADS + head, live, 0.0)
        value = _read(partial_outputs, part, sources, head, live, HEADS, SIZE, COLUMNS) * weight[:, None]
        peak, total, mixed = _absorb(peak, total, mixed, score, weight, value)
        step += 1
    _write_softmax(outputs, peaks, totals, peak, total, mixed, piece * HEADS + head, exists, SIZE, COLUMNS)


@_kernel
def attention_slopes(
    seeds,
    v,
    outputs,
    peaks,
    totals,
    scores,
    senders,
    receivers,
    count,
    sources,
    targets,
    weights,
    slopes,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    COLUMNS: tl.constexpr,
    LANES: tl.constexpr,
):
    """Each edge's attention weight, and the gradient of its `q · k`, given the outputs' in `seeds`."""
    edge, head, exists = _lanes(count, HEADS, LANES)
    receiver = _index(receivers, edge, exists)
    live = exists & (receiver >= 0) & (receiver < targets)
    lane, owner = edge * HEADS + head, receiver * HEADS + head
    score = tl.load(scores + lane, live, -float("inf"))
    weight = tl.exp(score - tl.load(peaks + owner, live, 0.0)) / tl.load(totals + owner, live, 1.0)
    weight = tl.where(score == -float("inf"), 0.0, weight)
    value = _read(v, _index(senders, edge, live), sources, head, live, HEADS, SIZE, COLUMNS)
    output = _read(outputs, receiver, targets, head, live, HEADS, SIZE, COLUMNS)
    seed = _read(seeds, receiver, targets, head, live, HEADS, SIZE, COLUMNS)
    tl.store(weights + lane, weight, exists)
    tl.store(slopes + lane, weight * tl.sum(seed * (value - output), 1) * SIZE**-0.5, exists)
