"""Sorting, gathers and reductions."""

from isthmus.ops import Edges, Segments
from isthmus_kernels.cpu import segments as segmented
from isthmus_kernels.cpu.attention import softmax_kernels
from isthmus_kernels.tape import Tape, Value, is_wide, operation, require, require_floats


class SegmentOperations(Tape):
    def sort(self, unsorted: tuple[Segments, ...]) -> tuple[tuple[Value, ...], ...]:
        """For each vector of ids: a checked copy, each segment's bounds, and the rows in segment order."""
        results = []
        for given, size, _ in unsorted:
            require(len(given.shape) == 1)
            made = tuple(self.new(*shape, dtype="int32") for shape in (given.shape, (size, 2), given.shape))
            self.call(segmented.sort, None, given, *made, given.rows, size, is_wide(given))
            results.append(made)
        return tuple(results)

    def segments(self, ids: Value, size: int) -> Segments:
        [(copy, *index)] = self.sort((Segments(ids, size),))
        return Segments(copy, size, tuple(index))

    def edges(self, senders: Value, receivers: Value, sources: int, targets: int) -> Edges:
        require(senders.shape == receivers.shape)
        return Edges(self.segments(senders, sources), self.segments(receivers, targets))

    def _gather(self, x: Value, by: Segments, mean: bool = False) -> Value:
        y = self.new(by.ids.rows, *x.shape[1:])
        self.call(segmented.gather, y.rows, by.ids, x, sorted_index(by)[0] if mean else None, y, x.width)
        return y

    def _sum(self, x: Value, by: Segments, through: Segments | None = None, mean: bool = False) -> Value:
        y = self.new(by.size, *x.shape[1:])
        self.call(
            segmented.segment_sum, y.rows, *sorted_index(by), through and through.ids, x, y, x.width, mean
        )
        return y

    @operation
    def gather(self, x: Value, segments: Segments) -> Value:
        sorted_index(segments)
        require_floats(x, segments.size, *x.shape[1:])
        return self.differentiable(
            self._gather(x, segments), lambda dy: self.contribute(x, self._sum(dy, segments)), x
        )

    @operation
    def segment_sum(self, x: Value, segments: Segments, mean: bool = False) -> Value:
        require_floats(x, segments.ids.rows, *x.shape[1:])
        y = self._sum(x, segments, mean=mean)
        return self.differentiable(y, lambda dy: self.contribute(x, self._gather(dy, segments, mean)), x)

    @operation
    def segment_mean(self, x: Value, segments: Segments) -> Value:
        return self.segment_sum(x, segments, mean=True)

    @operation
    def segment_max(self, x: Value, segments: Segments, largest: bool = True) -> Value:
        require_floats(x, segments.ids.rows, *x.shape[1:])
        y = self.new(segments.size, *x.shape[1:])
        self.call(segmented.segment_extreme, y.rows, *sorted_index(segments), x, y, x.width, largest)

        def backward(dy: Value) -> None:
            ties, dx = self.new(*y.shape), self.new(*x.shape)
            self.call(
                segmented.segment_extreme_gradient,
                y.rows,
                *sorted_index(segments),
                x,
                y,
                dy,
                ties,
                dx,
                x.width,
            )
            self.contribute(x, dx)

        return self.differentiable(y, backward, x)

    @operation
    def segment_min(self, x: Value, segments: Segments) -> Value:
        return self.segment_max(x, segments, largest=False)

    @operation
    def segment_softmax(self, x: Value, segments: Segments) -> Value:
        require_floats(x, segments.ids.rows, *x.shape[1:])
        require(x.width > 0)
        softmax, gradient = softmax_kernels(x.width)
        y = self.new(*x.shape)
        self.call(softmax, segments.size, *sorted_index(segments), x, None, y)

        def backward(dy: Value) -> None:
            dx = self.new(*x.shape)
            self.call(gradient, segments.size, *sorted_index(segments), y, dy, dx)
            self.contribute(x, dx)

        return self.differentiable(y, backward, x)

    @operation
    def rectified_sum(self, v: Value, terms: Value, edges: Edges) -> Value:
        senders, receivers = edges
        require_edges(edges)
        require_floats(v, senders.size, *v.shape[1:])
        require_floats(terms, senders.ids.rows, *v.shape[1:])
        y = self.new(receivers.size, *v.shape[1:])
        self.call(
            segmented.rectified_sum, y.rows, *sorted_index(receivers), senders.ids, v, terms, y, v.width
        )

        def backward(dy: Value) -> None:
            dterms = self.new(*terms.shape)
            ends = senders.ids, receivers.ids
            self.call(segmented.rectified_gradient, terms.rows, *ends, v, terms, dy, dterms, v.width)
            self.contribute(terms, dterms)
            self.contribute(v, self._sum(dterms, senders))

        return self.differentiable(y, backward, v, terms)


def sorted_index(by: Segments) -> tuple[Value, Value]:
    """The bounds and order that `sort` made. Segments from anywhere else haven't been checked by it."""
    require(by.sort is not None and by.sort[0].shape == (by.size, 2) and by.sort[1].shape == by.ids.shape)
    require(all(part.buffer.dtype == "int32" for part in (by.ids, *by.sort)))
    return by.sort


def require_edges(edges: Edges) -> None:
    require(sorted_index(edges.senders)[1].shape == sorted_index(edges.receivers)[1].shape)
