"""Operations on rows that are `[heads, size]`."""

from isthmus.ops import Edges, Linear, Segments
from isthmus_kernels.cpu.additive import additive_kernels
from isthmus_kernels.cpu.attention import head_kernels
from isthmus_kernels.cpu.graph_attention import graph_kernels
from isthmus_kernels.operations.segments import SegmentOperations, require_edges, sorted_index
from isthmus_kernels.plan import Shares
from isthmus_kernels.tape import Value, number, operation, require, require_floats


class AttentionOperations(SegmentOperations):
    def _dots(self, own: Value, far: Value, edges: Edges) -> Value:
        senders, receivers = edges
        dots = self.new(senders.ids.rows, own.shape[1])
        kernel = head_kernels(*own.shape[1:]).sddmm
        self.call(kernel, own.rows, *sorted_index(receivers), receivers.ids, senders.ids, own, far, dots)
        return dots

    def _weighted(
        self, weights: Value, far: Value, source: Segments, into: Segments, scaled: bool = False
    ) -> Value:
        y = self.new(into.size, *far.shape[1:])
        self.call(
            head_kernels(*far.shape[1:]).spmm,
            y.rows,
            *sorted_index(into),
            source.ids,
            weights,
            far,
            y,
            scaled,
        )
        return y

    @operation
    def sddmm(self, q: Value, k: Value, edges: Edges) -> Value:
        _require_heads(edges, at_receivers=q, at_senders=k)

        def backward(dy: Value) -> None:
            self.contribute(q, self._weighted(dy, k, edges.senders, edges.receivers))
            self.contribute(k, self._weighted(dy, q, edges.receivers, edges.senders))

        return self.differentiable(self._dots(q, k, edges), backward, q, k)

    @operation
    def spmm(self, weights: Value | None, v: Value, edges: Edges) -> Value:
        senders, receivers = edges
        if weights is None:
            require_edges(edges)
            require_floats(v, senders.size, *v.shape[1:])
            y = self._sum(v, receivers, senders)
            return self.differentiable(y, lambda dy: self.contribute(v, self._sum(dy, senders, receivers)), v)
        _require_heads(edges, at_senders=v, at_edges=weights)

        def backward(dy: Value) -> None:
            self.contribute(weights, self._dots(dy, v, edges))
            self.contribute(v, self._weighted(weights, dy, receivers, senders))

        return self.differentiable(self._weighted(weights, v, senders, receivers), backward, weights, v)

    @operation
    def sparse_attention(
        self, q: Value, k: Value, v: Value, edges: Edges, bias: Value | None = None
    ) -> Value:
        _require_heads(edges, at_receivers=q, at_senders=k, at_edges=bias)
        require_floats(v, *k.shape)
        senders, receivers = edges
        kernels, index = head_kernels(*q.shape[1:]), (*sorted_index(receivers), receivers.ids, senders.ids)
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

    @operation
    def additive_scores(
        self, q: Value, k: Value, edges: Edges, attention: Linear, slope: float, terms: Value | None = None
    ) -> Value:
        _require_heads(edges, at_receivers=q, at_senders=k)
        (senders, receivers), weight = edges, attention.weight
        require_floats(weight, *q.shape[1:])
        if terms is not None:
            require_floats(terms, senders.ids.rows, *q.shape[1:])
        forward, gradient = additive_kernels(*q.shape[1:])
        shared = terms, weight, number(slope)
        by_receiver = q.rows, *sorted_index(receivers), senders.ids, q, k, *shared
        scores = self.new(senders.ids.rows, q.shape[1])
        self.call(forward, *by_receiver, scores)

        def backward(dy: Value) -> None:
            dq, dk, shares = self.new(*q.shape), self.new(*k.shape), self.new(Shares(q.rows), q.width)
            dterms = self.new(*terms.shape) if terms is not None and terms.buffer in self.active else None
            self.call(gradient, *by_receiver, dy, dq, dterms, shares)
            self.call(
                gradient, k.rows, *sorted_index(senders), receivers.ids, k, q, *shared, dy, dk, None, None
            )
            self.contribute(q, dq)
            self.contribute(k, dk)
            self.contribute_shares(weight, shares)
            if dterms is not None:
                self.contribute(terms, dterms)

        return self.differentiable(scores, backward, q, k, weight, terms)

    @operation
    def graph_attention(self, q: Value, k: Value, v: Value, graphs: Segments, mask: Value) -> Value:
        rows = graphs.ids.rows
        require(len(q.shape) == 3 and q.width > 0 and mask.buffer.dtype == "bool" and mask.shape == (rows,))
        for x in (q, k, v):
            require_floats(x, rows, *q.shape[1:])
        attend, query_gradient, key_gradient = graph_kernels(*q.shape[1:])
        peaks, inverses, y = self.new(rows, q.shape[1]), self.new(rows, q.shape[1]), self.new(*q.shape)
        shared = rows, graphs.ids, *sorted_index(graphs), mask, q, k, v, peaks, inverses
        self.call(attend, *shared, y)

        def backward(dy: Value) -> None:
            means, (dq, dk, dv) = self.new(*peaks.shape), (self.new(*q.shape) for _ in range(3))
            self.call(query_gradient, *shared, y, dy, means, dq)
            self.call(key_gradient, *shared, means, dy, dk, dv)
            for x, dx in ((q, dq), (k, dk), (v, dv)):
                self.contribute(x, dx)

        return self.differentiable(y, backward, q, k, v)


def _require_heads(
    edges: Edges, at_senders: Value, at_receivers: Value | None = None, at_edges: Value | None = None
) -> None:
    require_edges(edges)
    require(len(at_senders.shape) == 3 and at_senders.width > 0)
    heads, size = at_senders.shape[1:]
    require_floats(at_senders, edges.senders.size, heads, size)
    if at_receivers is not None:
        require_floats(at_receivers, edges.receivers.size, heads, size)
    if at_edges is not None:
        require_floats(at_edges, edges.senders.ids.rows, heads)
