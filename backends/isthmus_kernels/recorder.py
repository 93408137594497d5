"""Each fused operation as kernel calls, forward and backward."""

from collections.abc import Callable
from itertools import accumulate
from math import prod
from typing import Any

from isthmus.ops import Edges, Embedding, Linear, Norm, Segments, Statistics
from isthmus_kernels.cpu import dense
from isthmus_kernels.cpu import norm as norms
from isthmus_kernels.cpu import segments as segmented
from isthmus_kernels.cpu.attention import head_kernels
from isthmus_kernels.plan import Rows, Shares
from isthmus_kernels.tape import Tape, Value, require, require_floats

LARGEST_WEIGHT = 1 << 17
"""Elements. A larger matrix outgrows the cache that our product counts on, and BLAS is then faster."""

OPERATIONS: list[str] = []
"""The names of the operations that have kernels."""


def _operation(method: Callable[..., Any]) -> Callable[..., Any]:
    OPERATIONS.append(method.__name__)

    def noted(self: "Recorder", *arguments: Any, **options: Any) -> Any:
        self.operations.add(method.__name__)
        return method(self, *arguments, **options)

    return noted


class Recorder(Tape):
    """It stands in for `Ops` while a block is recorded. A block that asks it for more is unfusable."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: set[str] = set()

    def fuse(self, block: Any, *arguments: Any) -> Any:
        return block(self, *arguments)

    def sort(self, unsorted: tuple[Segments, ...]) -> tuple[tuple[Value, ...], ...]:
        """For each vector of ids: a checked copy, each segment's bounds, and the rows in segment order."""
        results = []
        for given, size, _ in unsorted:
            require(len(given.shape) == 1)
            made = tuple(self.new(*shape, dtype="int32") for shape in (given.shape, (size, 2), given.shape))
            self.call(segmented.sort, None, given, *made, given.rows, size, _is_wide(given))
            results.append(made)
        return tuple(results)

    def split(self, vector: Linear, shapes: tuple[tuple[int, ...], ...]) -> tuple[Value, ...]:
        """Consecutive pieces of a vector of weights. Neither this nor `join` has a gradient."""
        *starts, size = accumulate(map(prod, shapes), initial=0)
        require_floats(vector.weight, size)
        require(all(shapes))
        pieces = tuple(self.new(*shape) for shape in shapes)
        for piece, start in zip(pieces, starts, strict=True):
            self.call(dense.copy, None, vector.weight, piece, start, 0, prod(piece.shape))
        return pieces

    def join(self, pieces: tuple[Linear, ...]) -> Value:
        *starts, size = accumulate((prod(piece.weight.shape) for piece in pieces), initial=0)
        vector = self.new(size)
        for (piece, _), start in zip(pieces, starts, strict=True):
            require_floats(piece)
            self.call(dense.copy, None, piece, vector, 0, start, prod(piece.shape))
        return vector

    @_operation
    def relu(self, x: Value) -> Value:
        require_floats(x)
        y = self.combine(x, gate=x)
        self.rectified.add(y.buffer)
        return self.differentiable(y, lambda dy: self.contribute(x, dy), x)

    @_operation
    def linear(self, x: Value, layer: Linear, residual: Value | None = None, relu: bool = False) -> Value:
        weight, bias = layer
        require_floats(weight)
        inputs, outputs = weight.shape[0], weight.width
        require(len(weight.shape) == 2 and isinstance(inputs, int) and inputs * outputs <= LARGEST_WEIGHT)
        require_floats(x, x.rows, inputs)
        for term, shape in ((bias, (outputs,)), (residual, (x.rows, outputs))):
            if term is not None:
                require_floats(term, *shape)
        y = self.new(x.rows, outputs)
        self.call(dense.linear, x.rows, x, weight, bias, residual, None, y, inputs, outputs, relu)
        if relu:
            self.rectified.add(y.buffer)

        def backward(dy: Value) -> None:
            self.contribute(residual, dy)
            self._sum_into(weight, dense.weight_gradient, x.rows, (x, dy), inputs, outputs)
            self._sum_into(bias, dense.bias_gradient, x.rows, (dy,), outputs)
            # The product also adds the gradient that `x` already has, and undoes a ReLU that made `x`.
            flipped, dx = self.new(outputs, inputs), self.new(*x.shape)
            gate = x if x.buffer in self.rectified else None
            self.call(dense.transpose, None, weight, flipped, inputs, outputs)
            self.call(
                dense.linear, x.rows, dy, flipped, None, self.gradient(x), gate, dx, outputs, inputs, False
            )
            self.replace_gradient(x, dx, gated=gate is not None)

        return self.differentiable(y, backward, x, weight, bias, residual)

    def _sum_into(
        self, target: Value | None, kernel: Any, rows: Rows, read: tuple[Value, ...], *rest: Any
    ) -> None:
        """Contribute a sum over rows to the gradient of a parameter: each task's share, then their total."""
        if target is not None:
            size = prod(target.shape)
            shares, total = self.new(Shares(rows), size), self.new(*target.shape)
            self.call(kernel, rows, *read, shares, *rest)
            self.call(dense.sum_shares, None, shares, total, Shares(rows), size)
            self.contribute(target, total)

    @_operation
    def embed(self, categories: Value, embedding: Embedding) -> Value:
        table, vocabulary = embedding
        require_floats(table, sum(vocabulary), table.width)
        require(categories.shape[1:] == (len(vocabulary),) and prod(table.shape) <= LARGEST_WEIGHT)
        layout = (
            tuple(accumulate(vocabulary, initial=0)),
            len(vocabulary),
            table.width,
            _is_wide(categories),
        )
        y = self.new(categories.rows, table.width)
        self.call(segmented.embed, y.rows, categories, table, y, *layout)
        return self.differentiable(
            y,
            lambda dy: self._sum_into(table, segmented.embed_gradient, y.rows, (categories, dy), *layout),
            table,
        )

    @_operation
    def batch_norm(self, x: Value, norm: Norm, mask: Value, training: bool) -> tuple[Value, Statistics]:
        rows, width, tasks = x.rows, x.width, Shares(x.rows)
        require_floats(x, rows, width)
        require(mask.buffer.dtype == "bool" and mask.shape == (rows,))
        for vector in (norm.scale, norm.shift, *norm.running):
            require_floats(vector, width)

        def moments(dy: Value | None, terms: Value | None) -> Value:
            shares = self.new(tasks, norms.SUMS, width, dtype="float64")
            self.call(norms.moments, rows, x, dy, terms, mask, shares, width)
            return shares

        def affine(dy: Value | None, terms: Value) -> Value:
            y = self.new(rows, width)
            self.call(norms.affine, rows, x, dy, terms, mask, y, width)
            return y

        shares, terms = moments(None, None) if training else None, self.new(norms.TERMS, width)
        running = Statistics(self.new(width), self.new(width))
        given = (norm.scale, norm.shift, *norm.running)
        self.call(norms.forward_terms, None, shares, *given, terms, *running, tasks, width)

        def backward(dy: Value) -> None:
            back, dscale, dshift = self.new(norms.TERMS, width), self.new(width), self.new(width)
            self.call(
                norms.backward_terms,
                None,
                moments(dy, terms),
                terms,
                back,
                dscale,
                dshift,
                tasks,
                width,
                training,
            )
            for target, gradient in ((x, affine(dy, back)), (norm.scale, dscale), (norm.shift, dshift)):
                self.contribute(target, gradient)

        y = self.differentiable(affine(None, terms), backward, x, norm.scale, norm.shift)
        return y, running if training else norm.running

    def _gather(self, x: Value, by: Segments, mean: bool = False) -> Value:
        y = self.new(by.ids.rows, *x.shape[1:])
        self.call(segmented.gather, y.rows, by.ids, x, _sorted(by)[0] if mean else None, y, x.width)
        return y

    def _sum(self, x: Value, by: Segments, through: Segments | None = None, mean: bool = False) -> Value:
        y = self.new(by.size, *x.shape[1:])
        self.call(segmented.segment_sum, y.rows, *_sorted(by), through and through.ids, x, y, x.width, mean)
        return y

    @_operation
    def gather(self, x: Value, segments: Segments) -> Value:
        _sorted(segments)
        require_floats(x, segments.size, *x.shape[1:])
        return self.differentiable(
            self._gather(x, segments), lambda dy: self.contribute(x, self._sum(dy, segments)), x
        )

    @_operation
    def segment_sum(self, x: Value, segments: Segments, mean: bool = False) -> Value:
        require_floats(x, segments.ids.rows, *x.shape[1:])
        y = self._sum(x, segments, mean=mean)
        return self.differentiable(y, lambda dy: self.contribute(x, self._gather(dy, segments, mean)), x)

    @_operation
    def segment_mean(self, x: Value, segments: Segments) -> Value:
        return self.segment_sum(x, segments, mean=True)

    @_operation
    def segment_max(self, x: Value, segments: Segments, largest: bool = True) -> Value:
        require_floats(x, segments.ids.rows, *x.shape[1:])
        y = self.new(segments.size, *x.shape[1:])
        self.call(segmented.segment_extreme, y.rows, *_sorted(segments), x, y, x.width, largest)

        def backward(dy: Value) -> None:
            ties, dx = self.new(*y.shape), self.new(*x.shape)
            self.call(
                segmented.segment_extreme_gradient, y.rows, *_sorted(segments), x, y, dy, ties, dx, x.width
            )
            self.contribute(x, dx)

        return self.differentiable(y, backward, x)

    @_operation
    def segment_min(self, x: Value, segments: Segments) -> Value:
        return self.segment_max(x, segments, largest=False)

    def _dots(self, own: Value, far: Value, edges: Edges) -> Value:
        senders, receivers = edges
        dots = self.new(senders.ids.rows, own.shape[1])
        kernel = head_kernels(*own.shape[1:]).sddmm
        self.call(kernel, own.rows, *_sorted(receivers), receivers.ids, senders.ids, own, far, dots)
        return dots

    def _weighted(
        self, weights: Value, far: Value, source: Segments, into: Segments, scaled: bool = False
    ) -> Value:
        y = self.new(into.size, *far.shape[1:])
        self.call(
            head_kernels(*far.shape[1:]).spmm, y.rows, *_sorted(into), source.ids, weights, far, y, scaled
        )
        return y

    @_operation
    def sddmm(self, q: Value, k: Value, edges: Edges) -> Value:
        _require_heads(edges, at_receivers=q, at_senders=k)

        def backward(dy: Value) -> None:
            self.contribute(q, self._weighted(dy, k, edges.senders, edges.receivers))
            self.contribute(k, self._weighted(dy, q, edges.receivers, edges.senders))

        return self.differentiable(self._dots(q, k, edges), backward, q, k)

    @_operation
    def spmm(self, weights: Value | None, v: Value, edges: Edges) -> Value:
        senders, receivers = edges
        if weights is None:
            _require_edges(edges)
            require_floats(v, senders.size, *v.shape[1:])
            y = self._sum(v, receivers, senders)
            return self.differentiable(y, lambda dy: self.contribute(v, self._sum(dy, senders, receivers)), v)
        _require_heads(edges, at_senders=v, at_edges=weights)

        def backward(dy: Value) -> None:
            self.contribute(weights, self._dots(dy, v, edges))
            self.contribute(v, self._weighted(weights, dy, receivers, senders))

        return self.differentiable(self._weighted(weights, v, senders, receivers), backward, weights, v)

    @_operation
    def sparse_attention(
        self, q: Value, k: Value, v: Value, edges: Edges, bias: Value | None = None
    ) -> Value:
        _require_heads(edges, at_receivers=q, at_senders=k, at_edges=bias)
        require_floats(v, *k.shape)
        senders, receivers = edges
        kernels, index = head_kernels(*q.shape[1:]), (*_sorted(receivers), receivers.ids, senders.ids)
        weights, y = self.new(senders.ids.rows, q.shape[1]), self.new(*q.shape)
        self.call(kernels.attend, q.rows, *index, q, k, v, bias, weights, y)

        def backward(dy: Value) -> None:
            dscores, dq = self.new(*weights.shape), self.new(*q.shape)
            self.call(kernels.attend_gradient, q.rows, *index, dy, k, v, weights, dscores, dq)
            self.contribute(bias, dscores)
            self.contribute(q, dq)
            self.contribute(k, self._weighted(dscores, q, receivers, senders, scaled=True))
            self.contribute(v, self._weighted(weights, dy, receivers, senders))

        return self.differentiable(y, backward, q, k, v, bias)


def _is_wide(indices: Value) -> bool:
    require(indices.buffer.dtype in ("int32", "int64"))
    return indices.buffer.dtype == "int64"


def _sorted(by: Segments) -> tuple[Value, Value]:
    """The bounds and order that `sort` made. Segments from anywhere else haven't been checked by it."""
    require(by.sort is not None and by.sort[0].shape == (by.size, 2) and by.sort[1].shape == by.ids.shape)
    require(all(part.buffer.dtype == "int32" for part in (by.ids, *by.sort)))
    return by.sort


def _require_edges(edges: Edges) -> None:
    require(_sorted(edges.senders)[1].shape == _sorted(edges.receivers)[1].shape)


def _require_heads(
    edges: Edges, at_senders: Value, at_receivers: Value | None = None, at_edges: Value | None = None
) -> None:
    _require_edges(edges)
    require(len(at_senders.shape) == 3 and at_senders.width > 0)
    heads, size = at_senders.shape[1:]
    require_floats(at_senders, edges.senders.size, heads, size)
    if at_receivers is not None:
        require_floats(at_receivers, edges.receivers.size, heads, size)
    if at_edges is not None:
        require_floats(at_edges, edges.senders.ids.rows, heads)
