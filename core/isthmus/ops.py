"""The operations that models are written in.

A backend implements the abstract methods, the *primitives*. The rest are *composites*: defined here,
once, from primitives. A backend may override one with something faster that gives the same result.

Arrays also have `shape`, `reshape`, `T`, basic slicing, comparisons and `+ - * / @` with broadcasting,
and int32 arrays have `^ & >>` and wrap around.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np

from isthmus import noise
from isthmus.errors import IsthmusError
from isthmus.graph import Array, check_range

Result = TypeVar("Result")

NORM_EPSILON = 1e-5
NORM_MOMENTUM = 0.1


class Segments(NamedTuple):
    """Assigns each row to one of `size` segments, in any order. `Ops.segments` makes it."""

    ids: Array
    size: int
    sort: Any = None  # The backend's own index of the rows by segment, if it uses one.


class Edges(NamedTuple):
    """The two ends of each edge. Their sizes differ in a bipartite graph."""

    senders: Segments
    receivers: Segments


class Linear(NamedTuple):
    weight: Array  # [inputs, outputs]
    bias: Array | None = None


class Embedding(NamedTuple):
    table: Array  # [sum(vocabulary), width]: each column's table, one below the other
    vocabulary: tuple[int, ...]


class Statistics(NamedTuple):
    mean: Array
    variance: Array


class Norm(NamedTuple):
    scale: Array
    shift: Array
    running: Statistics


class Affine(NamedTuple):
    scale: Array
    shift: Array


class Dropout(NamedTuple):
    """Where and how much to drop. `Scope.dropout` makes it."""

    keys: Array  # int32 [rows]
    rate: float
    site: int  # Below 2**31. Masks of different sites are independent.


class Ops(ABC):
    fused: frozenset[str] = frozenset()
    """The names of the operations that this instance has so far run on fused kernels."""

    # Primitives: arrays and dense algebra.

    @abstractmethod
    def constant(self, value: np.ndarray, like: Array) -> Array:
        """`value` with the dtype and device of `like`."""

    @abstractmethod
    def cast(self, x: Array, like: Array) -> Array:
        """`x` with the dtype of `like`."""

    @abstractmethod
    def exp(self, x: Array) -> Array: ...

    @abstractmethod
    def log(self, x: Array) -> Array: ...

    @abstractmethod
    def sqrt(self, x: Array) -> Array: ...

    @abstractmethod
    def where(self, condition: Array, chosen: Array | float, otherwise: Array | float) -> Array:
        """At least one of `chosen` and `otherwise` is an array, and gives the dtype."""

    @abstractmethod
    def sum(self, x: Array, axis: int) -> Array: ...

    @abstractmethod
    def concat(self, arrays: Sequence[Array], axis: int) -> Array: ...

    @abstractmethod
    def stop_gradient(self, x: Array) -> Array: ...

    # Primitives: indices and segments.

    @abstractmethod
    def owners(self, counts: Array, total: int) -> Array:
        """Index `i`, `counts[i]` times over, for each `i` in turn. The counts add up to `total`."""

    @abstractmethod
    def take(self, x: Array, indices: Array) -> Array:
        """The rows of `x` at a vector of indices that are known to be in range."""

    @abstractmethod
    def segment_sum(self, x: Array, segments: Segments) -> Array: ...

    @abstractmethod
    def segment_max(self, x: Array, segments: Segments) -> Array:
        """Zero for an empty segment, and NaN if any row is. Tied rows share the gradient equally."""

    # Hooks: what a backend changes to compile, fuse or distribute.

    def checked(self, indices: Array, limit: int, what: str) -> Array:
        """`indices`, or an error that says "out of range" unless they all lie in `range(limit)`."""
        check_range(indices, limit, what)
        return indices

    def segments(self, ids: Array, size: int) -> Segments:
        """Check and index `ids`. Do it once for each batch, and share the result between layers."""
        return Segments(self.checked(ids, size, "node or segment index"), size)

    def edges(self, senders: Array, receivers: Array, sources: int, targets: int) -> Edges:
        check_edges(senders, receivers)
        return Edges(self.segments(senders, sources), self.segments(receivers, targets))

    def fuse(self, block: Callable[..., Result], *arguments: Any) -> Result:
        """`block(ops, *arguments)`, which a backend may run as one fused unit.

        `block` is a pure, module-level function. Its arguments are arrays, hashable constants and
        tuples of them, and it returns an array or tuples of arrays.
        """
        return block(self, *arguments)

    def sum_over_workers(self, x: Array) -> Array:
        """The sum of `x` over the workers of a data-parallel job: `x` itself on one device."""
        return x

    # Composites: dense layers.

    def relu(self, x: Array) -> Array:
        """NaN stays NaN, and the gradient at zero is zero."""
        return self.where(x <= 0, 0.0, x)

    def sigmoid(self, x: Array) -> Array:
        positive = x > 0
        small = self.exp(self.where(positive, -x, x))
        return self.where(positive, 1.0, small) / (1 + small)

    def softplus(self, x: Array) -> Array:
        """`log(1 + exp(x))`. One test picks both branches, so the gradient is right at exactly zero too."""
        positive = x > 0
        return self.where(positive, x, 0.0) + self.log(1 + self.exp(self.where(positive, -x, x)))

    def dropout(self, x: Array, dropout: Dropout | None) -> Array:
        """Each element times 0 with probability `rate`, and else times `1 / (1 - rate)`. None keeps `x`."""
        if dropout is None:
            return x
        keys, rate, site = dropout
        features = self.constant(np.arange(prod(x.shape[1:])), keys)
        bits = noise.mix(noise.mix(keys ^ site)[:, None] + features) & (1 << noise.BITS) - 1
        # XLA would turn a product with a cast mask into a choice, and so hide a NaN.
        gain = self.constant(np.array(noise.gain(rate)), x)
        return x * self.where(bits >= noise.threshold(rate), gain, 0.0).reshape(x.shape)

    def log_softmax(self, x: Array) -> Array:
        """Along each row of a matrix."""
        peak = self.stop_gradient(x)
        while (columns := peak.shape[1]) > 1:
            left, right = peak[:, : (columns + 1) // 2], peak[:, columns // 2 :]
            peak = self.where(left > right, left, right)
        return x - peak - self.log(self.sum(self.exp(x - peak), 1))[:, None]

    def linear(self, x: Array, layer: Linear, residual: Array | None = None, relu: bool = False) -> Array:
        """`x @ weight + bias + residual`, then a ReLU if asked."""
        y = x @ layer.weight
        for term in (layer.bias, residual):
            y = y if term is None else y + term
        return self.relu(y) if relu else y

    def embed(self, categories: Array, embedding: Embedding) -> Array:
        """The sum, over one or more categorical columns, of each column's table row."""
        table, vocabulary = embedding
        rows, start = [], 0
        for column, size in enumerate(vocabulary):
            indices = self.checked(categories[:, column], size, f"category in column {column}")
            rows.append(self.take(table[start : start + size], indices))
            start += size
        return sum(rows[1:], rows[0])

    def one_hot(self, categories: Array, vocabulary: tuple[int, ...], like: Array) -> Array:
        """Each categorical column as one-hot columns, side by side, with the dtype of `like`."""
        columns = [
            self.checked(categories[:, column], size, f"category in column {column}")[:, None]
            == self.constant(np.arange(size), categories)
            for column, size in enumerate(vocabulary)
        ]
        return self.cast(self.concat(columns, 1), like)

    def batch_norm(self, x: Array, norm: Norm, mask: Array, training: bool) -> tuple[Array, Statistics]:
        """PyTorch's BatchNorm over the rows where `mask` is true; the other rows come out as zeros.

        Also returns the next running statistics. A batch of under two rows leaves them as they were.
        """
        real, running = mask[:, None], norm.running
        if training:
            count = self.sum_over_workers(self.sum(self.cast(mask, x), 0))

            def average(rows: Array) -> Array:
                return self.sum_over_workers(self.sum(rows, 0)) / self.where(count > 0, count, 1.0)

            # Centring twice keeps float32 accurate when the mean dwarfs the deviation.
            rough = self.stop_gradient(average(self.where(real, x, 0.0)))
            centred = self.where(real, x - rough, 0.0)
            rest = average(centred)
            centred = self.where(real, centred - rest, 0.0)
            variance = average(centred * centred)
            unbiased = variance * count / self.where(count > 1, count - 1, 1.0)
            running = Statistics._make(
                self.stop_gradient(self.where(count > 1, old + NORM_MOMENTUM * (new - old), old))
                for old, new in zip(running, (rough + rest, unbiased), strict=True)
            )
        else:
            mean, variance = map(self.stop_gradient, running)
            centred = self.where(real, x - mean, 0.0)
        y = centred * (norm.scale / self.sqrt(variance + NORM_EPSILON)) + norm.shift
        return self.where(real, y, 0.0), running

    def layer_norm(self, x: Array, affine: Affine) -> Array:
        """PyTorch's LayerNorm along each row of a matrix."""
        for _ in range(2):  # As in `batch_norm`.
            x = x - self.sum(x, 1)[:, None] / x.shape[1]
        variance = self.sum(x * x, 1)[:, None] / x.shape[1]
        return x / self.sqrt(variance + NORM_EPSILON) * affine.scale + affine.shift

    # Composites: message passing.

    def gather(self, x: Array, segments: Segments) -> Array:
        """For each row of `segments`, its segment's row of `x`: the transpose of `segment_sum`."""
        if x.shape[0] != segments.size:
            raise IsthmusError(f"expected {segments.size} rows to gather from, not {x.shape[0]}")
        return self.take(x, segments.ids)

    def segment_count(self, segments: Segments, like: Array) -> Array:
        """The number of rows in each segment, with the dtype of `like`."""
        return self.segment_sum(self.cast(segments.ids >= 0, like), segments)

    def segment_mean(self, x: Array, segments: Segments) -> Array:
        """Zero for an empty segment."""
        count = self.segment_count(segments, x).reshape((segments.size,) + (1,) * (len(x.shape) - 1))
        return self.segment_sum(x, segments) / self.where(count > 0, count, 1.0)

    def segment_min(self, x: Array, segments: Segments) -> Array:
        return 0.0 - self.segment_max(-x, segments)

    def segment_softmax(self, x: Array, segments: Segments) -> Array:
        """Softmax over the rows of each segment, for each column apart."""
        peak = self.segment_max(self.stop_gradient(x), segments)
        weights = self.exp(x - self.gather(peak, segments))
        return weights / self.gather(self.segment_sum(weights, segments), segments)

    def sddmm(self, q: Array, k: Array, edges: Edges) -> Array:
        """`q[receiver] · k[sender]` for each edge and head: `[nodes, heads, size]` to `[edges, heads]`."""
        return self.sum(self.gather(q, edges.receivers) * self.gather(k, edges.senders), 2)

    def additive_scores(
        self, q: Array, k: Array, edges: Edges, attention: Linear, slope: float, terms: Array | None = None
    ) -> Array:
        """GATv2's `attention · leaky_relu(q[receiver] + k[sender] + terms[edge])`, as `[edges, heads]`.

        Each row of `q`, `k` and `terms` is `[heads, size]`, and so is `attention.weight`.
        """
        total = self.gather(q, edges.receivers) + self.gather(k, edges.senders)
        total = total if terms is None else total + terms
        return self.sum(self.where(total <= 0, total * slope, total) * attention.weight, 2)

    def rectified_sum(self, v: Array, terms: Array, edges: Edges) -> Array:
        """GINE's aggregation: each receiver's sum of `relu(v[sender] + terms[edge])`."""
        return self.segment_sum(self.relu(self.gather(v, edges.senders) + terms), edges.receivers)

    def spmm(self, weights: Array | None, v: Array, edges: Edges) -> Array:
        """Each receiver's sum of `weights[edge] * v[sender]`.

        `weights` is `[edges, heads]` and `v` is `[nodes, heads, size]`. With no weights, `v` has any rank.
        """
        messages = self.gather(v, edges.senders)
        messages = messages if weights is None else weights[:, :, None] * messages
        return self.segment_sum(messages, edges.receivers)

    def sparse_attention(
        self, q: Array, k: Array, v: Array, edges: Edges, bias: Array | None = None
    ) -> Array:
        """Scaled dot-product attention over each node's incoming edges; zeros where there are none.

        `q` is `[targets, heads, size]`, and `k` and `v` are `[sources, heads, size]`. `bias` is
        `[edges, heads]` and is added to the scaled scores.
        """
        check_attention(q, k, v)
        scores = self.sddmm(q, k, edges) * q.shape[2] ** -0.5
        scores = scores if bias is None else scores + bias
        return self.spmm(self.segment_softmax(scores, edges.receivers), v, edges)

    def graph_attention(self, q: Array, k: Array, v: Array, graphs: Segments, mask: Array) -> Array:
        """Scaled dot-product attention of each node over all the nodes of its graph, itself included.

        Each graph's nodes are consecutive. `mask` is false on whole graphs, whose rows come out as zeros.
        """
        check_attention(q, k, v)
        if not q.shape[0]:
            return q + k + v
        q, k, v = (self.where(mask[:, None, None], x, 0.0) for x in (q * q.shape[2] ** -0.5, k, v))
        # A weight of zero would carry a NaN into other graphs, so values that aren't finite go round.
        finite = self.where(v - v == 0, v, 0.0)
        rest = self.gather(self.segment_sum(self.stop_gradient(v - finite), graphs), graphs)
        return self._attend_within(q, k, finite, graphs.ids) + rest

    def _attend_within(self, q: Array, k: Array, v: Array, ids: Array) -> Array:
        """Unscaled attention among rows of equal ids. It scores all pairs, which a backend should avoid."""
        heads = []
        for head in range(q.shape[1]):
            scores = self.where(ids[:, None] == ids, q[:, head] @ k[:, head].T, -np.inf)
            heads.append((self.exp(self.log_softmax(scores)) @ v[:, head])[:, None])
        return self.concat(heads, 1)


def check_edges(senders: Array, receivers: Array) -> None:
    if "int" not in str(senders.dtype) or "int" not in str(receivers.dtype):
        raise IsthmusError(
            f"senders and receivers must be integers, not {senders.dtype} and {receivers.dtype}"
        )
    if len(senders.shape) != 1 or senders.shape != receivers.shape:
        shapes = f"{tuple(senders.shape)} and {tuple(receivers.shape)}"
        raise IsthmusError(f"senders and receivers must be vectors of one length, not {shapes}")


def check_attention(q: Array, k: Array, v: Array) -> None:
    if len(q.shape) != 3 or 0 in q.shape[1:] or q.shape[1:] != k.shape[1:] or k.shape != v.shape:
        shapes = ", ".join(str(tuple(x.shape)) for x in (q, k, v))
        raise IsthmusError(f"q, k and v must be [nodes, heads, head_size] with equal heads, not {shapes}")
