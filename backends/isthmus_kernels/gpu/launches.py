"""The launches that make up each forward and backward pass, for any framework that has a `Launcher`.

A reduction goes in passes. The first cuts the sorted edges at each segment's end and at every multiple of
a stride, and reduces the pieces; each later one does the same to the pieces. So no program walks much more
than `LONGEST_STRIDE` rows whatever the degrees, no two write one place, and every grid follows from shapes.
"""

from collections.abc import Sequence
from itertools import count
from math import ceil, prod
from typing import Any, NamedTuple, Protocol

from triton import cdiv, next_power_of_2

from isthmus.graph import Array
from isthmus.ops import Edges, Segments
from isthmus_kernels.gpu import interpreted, kernels

LONGEST_STRIDE = 256
WIDEST = 8192
"""The largest head, or row without heads, that a program can hold."""

Output = tuple[tuple[int, ...], Any]  # A shape and a dtype.


class Launcher(Protocol):
    float32: Any

    def launch(
        self, kernel: Any, programs: int, inputs: Sequence[Any], outputs: Sequence[Output], **constants: int
    ) -> Sequence[Array]:
        """New `outputs`, filled by `kernel(*inputs, *outputs, **constants)` on contiguous arrays."""

    def arange(self, stop: int, like: Array) -> Array: ...

    def concat(self, arrays: Sequence[Array], axis: int) -> Array: ...

    def sort(self, x: Array) -> tuple[Array, Array]:
        """The sorted vector, and the stable order that sorts it."""

    def searchsorted(self, ordered: Array, values: Array) -> Array: ...


class Index(NamedTuple):
    """A `Segments.sort`: the rows in order of segment, and the offsets of each pass's pieces."""

    order: Array
    passes: tuple[Array, ...]


def index(launcher: Launcher, ids: Array, size: int) -> Index:
    """Ids out of range sort to either end, where no segment reaches."""
    rows = ids.shape[0]
    ordered, order = launcher.sort(ids)
    segment = launcher.arange(size + 1, ordered)
    offsets, passes = launcher.searchsorted(ordered, segment), []
    depth = next(depth for depth in count(1) if LONGEST_STRIDE**depth >= rows)
    stride = ceil(rows ** (1 / depth))
    for _ in range(depth - 1):
        cuts = (launcher.arange(rows // stride, offsets) + 1) * stride
        passes.append(launcher.sort(launcher.concat([offsets, cuts], 0))[0])
        # Ahead of a segment lie one piece for each earlier segment, and one for each cut.
        offsets, rows = segment + offsets // stride, size + rows // stride
    return Index(order, (*passes, offsets))


def _lanes(total: int, columns: int) -> int:
    """How many lanes a program takes."""
    if interpreted():  # It pays for each operation, and little for its size.
        return min(next_power_of_2(total), (1 << 16) // columns)
    return min(max(1024 // columns, 1), 128)


def _run(
    launcher: Launcher,
    kernel: Any,
    row: tuple[int, ...],
    arrays: Sequence[Array],
    counts: Sequence[int],
    outputs: Sequence[Output],
    **flags: bool,
) -> Sequence[Array]:
    """Launch over the lanes of `counts[0]` rows, each of `row`'s heads and head size."""
    heads, size = row
    columns = next_power_of_2(size)
    lanes = _lanes(counts[0] * heads, columns)
    programs = cdiv(counts[0] * heads, lanes)
    sizes = {"HEADS": heads, "SIZE": size, "COLUMNS": columns, "LANES": lanes}
    return launcher.launch(kernel, programs, [*arrays, *counts], outputs, **flags, **sizes)


def _passes(launcher: Launcher, segments: Segments, dtype: Any) -> list[tuple[Array, int, Any]]:
    """Each pass's offsets, number of pieces and output dtype. Only the last rounds to `dtype`."""
    *early, last = segments.sort.passes
    return [(each, each.shape[0] - 1, launcher.float32) for each in early] + [(last, segments.size, dtype)]


def aggregate(
    launcher: Launcher, x: Array, segments: Segments, senders: Array = None, weights: Array = None
) -> Array:
    """Each segment's sum of `weights[row] * x[senders[row]]`. `senders` and `weights` are optional."""
    shape = x.shape[1:]
    row = (1, prod(shape)) if weights is None else shape
    order = segments.sort.order
    flags = {"EDGES": True, "GATHER": senders is not None, "WEIGHTED": weights is not None}
    for offsets, pieces, dtype in _passes(launcher, segments, x.dtype):
        # An array that a flag turns off is never read, so another stands in for it.
        arrays = x, weights if flags["WEIGHTED"] else x, senders if flags["GATHER"] else order, order, offsets
        wanted = [((pieces, *shape), dtype)]
        (x,) = _run(launcher, kernels.aggregate, row, arrays, (pieces, x.shape[0]), wanted, **flags)
        flags = dict.fromkeys(flags, False)
    return x


def to_receivers(launcher: Launcher, weights: Array, x: Array, edges: Edges) -> Array:
    return aggregate(launcher, x, edges.receivers, edges.senders.ids, weights)


def to_senders(launcher: Launcher, weights: Array, x: Array, edges: Edges) -> Array:
    return aggregate(launcher, x, edges.senders, edges.receivers.ids, weights)


def edge_dots(launcher: Launcher, q: Array, k: Array, edges: Edges) -> Array:
    counts = edges.senders.ids.shape[0], k.shape[0], q.shape[0]
    arrays, wanted = (q, k, edges.senders.ids, edges.receivers.ids), [((counts[0], q.shape[1]), q.dtype)]
    return _run(launcher, kernels.edge_dots, q.shape[1:], arrays, counts, wanted)[0]


def attend(
    launcher: Launcher, q: Array, k: Array, v: Array, bias: Array, edges: Edges
) -> tuple[Array, Array, Array, Array]:
    """The outputs, then what the backward pass needs: each softmax's peak and total, and the scores."""
    (targets, heads, size), (senders, receivers) = q.shape, edges

    def softmaxes(pieces: int, dtype: Any) -> list[Output]:
        return [((pieces, heads, size), dtype), *[((pieces, heads), launcher.float32)] * 2]

    (offsets, pieces, dtype), *later = _passes(launcher, receivers, q.dtype)
    *state, scores = _run(
        launcher,
        kernels.attend,
        (heads, size),
        (q, k, v, q if bias is None else bias, senders.ids, receivers.ids, receivers.sort.order, offsets),
        (pieces, k.shape[0], targets),
        [*softmaxes(pieces, dtype), ((senders.ids.shape[0], heads), launcher.float32)],
        BIASED=bias is not None,
    )
    for offsets, pieces, dtype in later:
        counts, wanted = (pieces, state[0].shape[0]), softmaxes(pieces, dtype)
        state[:] = _run(launcher, kernels.merge_attention, (heads, size), [*state, offsets], counts, wanted)
    outputs, peaks, totals = state
    return outputs, peaks, totals, scores


def attention_slopes(
    launcher: Launcher, seeds: Array, v: Array, attended: Sequence[Array], edges: Edges
) -> Sequence[Array]:
    """Each edge's weight and the gradient of its `q · k`, in float32, from what `attend` returned."""
    counts = edges.senders.ids.shape[0], v.shape[0], seeds.shape[0]
    arrays = seeds, v, *attended, edges.senders.ids, edges.receivers.ids
    wanted = [((counts[0], v.shape[1]), launcher.float32)] * 2
    return _run(launcher, kernels.attention_slopes, v.shape[1:], arrays, counts, wanted)
