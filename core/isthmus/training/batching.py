"""Which graphs go in each batch, and the sizes that batches are padded to.

An epoch's batches depend on the seed and the epoch's number alone. So every backend and worker sees
the same ones, a run can start at any epoch, and all the sizes are known before the first step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from isthmus.data.store import GraphStore
from isthmus.graph import BatchSize, GraphBatch, pad, size_of
from isthmus.training.recipes import Training

COMPILATION_ROWS = 80_000
"""About how many nodes a step gets through in the time that it takes to compile."""

_CANDIDATES = 256


@dataclass(frozen=True)
class Batches:
    """A sequence of batches, each an array of graph indices."""

    order: np.ndarray
    bounds: np.ndarray  # Batch `i` is `order[bounds[i] : bounds[i + 1]]`.

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.order[start:stop] for start, stop in pairwise(self.bounds.tolist()))

    def totals(self, per_graph: np.ndarray) -> np.ndarray:
        """The sum over each batch of a count that every graph has."""
        return np.diff(_running_total(per_graph[self.order])[self.bounds])

    def sizes(self, graphs: GraphStore) -> np.ndarray:
        """The nodes, edges and graphs of each batch, `[batches, 3]`."""
        return np.stack([self.totals(graphs.n_node), self.totals(graphs.n_edge), np.diff(self.bounds)], 1)

    def divided(self, graphs: GraphStore, workers: int) -> "Batches":
        """Each batch as `workers` consecutive shares, of nearly equal nodes. A share may have no graph."""
        if workers == 1:
            return self
        rows = graphs.n_node[self.order] + 1  # A graph with no node counts too.
        total = _running_total(rows)
        ends = total[self.bounds]
        marks = ends[:-1, None] + np.diff(ends)[:, None] * (np.arange(workers) / workers)
        # A graph goes to the share that holds its middle.
        starts = np.searchsorted(total[:-1] + rows / 2, marks.ravel())
        return Batches(self.order, np.r_[starts, self.bounds[-1]])

    def largest_shares(self, graphs: GraphStore, workers: int) -> np.ndarray:
        """Like `sizes`, for the most that any one worker gets of each batch."""
        return self.divided(graphs, workers).sizes(graphs).reshape(-1, workers, 3).max(1)


def _running_total(counts: np.ndarray) -> np.ndarray:
    return np.r_[0, np.cumsum(counts, dtype=np.int64)]


def cut(graphs: GraphStore, order: np.ndarray, limit: BatchSize) -> Batches:
    """Consecutive batches, each as full as `limit` allows. A graph that exceeds it goes alone."""
    full = Batches(order, np.r_[np.arange(0, len(order), min(limit.graphs, len(order) + 1)), len(order)])
    if (full.sizes(graphs) <= limit).all():
        return full
    totals = [_running_total(counts[order]) for counts in (graphs.n_node, graphs.n_edge)]
    reach = np.minimum.reduce(
        [
            np.searchsorted(total, total + most, "right") - 1
            for total, most in zip([*totals, np.arange(len(order) + 1)], limit, strict=True)
        ]
    )
    bounds = [0]
    while (start := bounds[-1]) < len(order):
        bounds.append(max(reach[start], start + 1))
    return Batches(order, np.array(bounds))


def training_epochs(
    graphs: GraphStore, indices: np.ndarray, training: Training, seed: int
) -> Iterator[Batches]:
    """The batches of each epoch of a run. The last is cut short where `training.steps` says so."""
    limit = BatchSize(training.max_nodes, training.max_edges, training.batch_size)
    remaining = training.steps
    for epoch in range(training.epochs) if remaining is None else count():
        order = np.random.default_rng([seed, epoch]).permutation(indices) if training.shuffle else indices
        batches = cut(graphs, order, limit)
        if remaining is not None:
            if remaining <= len(batches):
                yield Batches(order, batches.bounds[: remaining + 1])
                return
            remaining -= len(batches)
        yield batches


def choose_buckets(sizes: np.ndarray, repeats: np.ndarray | int = 1) -> list[BatchSize]:
    """At most three sizes, smallest first, to pad batches of these `sizes` to, each run `repeats` times.

    They minimise the rows computed plus `COMPILATION_ROWS` for each size.
    """
    if not len(sizes):
        return []
    needed = sizes + np.array([1, 0, 1])  # Padding is a graph with at least one node.
    # Nodes and edges count for half of the work each, in units of a node with its share of edges.
    cost_of_row = np.array([1, needed[:, 0].sum() / max(needed[:, 1].sum(), 1), 0]) / 2
    order = np.argsort(needed @ cost_of_row, kind="stable")
    # Bucket `i` is the smallest that holds the `i + 1` cheapest batches.
    buckets = np.maximum.accumulate(needed[order])
    cost, served = buckets @ cost_of_row, np.cumsum(np.broadcast_to(repeats, len(sizes))[order])
    levels = np.geomspace(cost[0], cost[-1], _CANDIDATES)
    candidates = np.unique(np.searchsorted(cost, levels, "right") - 1)
    small, middle = (candidates[pick] for pick in np.triu_indices(len(candidates)))
    large = len(sizes) - 1
    total = (
        served[small] * cost[small]
        + (served[middle] - served[small]) * cost[middle]
        + (served[large] - served[middle]) * cost[large]
        + COMPILATION_ROWS * np.sum([small < middle, middle < large], 0)
    )
    best = np.argmin(total)
    return [BatchSize(*buckets[index].tolist()) for index in sorted({small[best], middle[best], large})]


def pad_to_bucket(batch: GraphBatch, buckets: Sequence[BatchSize]) -> GraphBatch:
    """The batch padded to the first bucket that holds it, or as it is if none does."""
    bucket = _first_to_hold(size_of(batch), buckets)
    return pad(batch, bucket) if bucket else batch


def _first_to_hold(size: BatchSize, buckets: Sequence[BatchSize]) -> BatchSize | None:
    for bucket in buckets:
        if size.nodes < bucket.nodes and size.edges <= bucket.edges and size.graphs < bucket.graphs:
            return bucket
    return None


def pad_share(share: GraphBatch, largest: BatchSize, buckets: Sequence[BatchSize]) -> GraphBatch:
    """One worker's share of a batch. All take the bucket of the `largest`, as they run one program.

    Without buckets, only a share of no graphs is padded: its worker must still take part in the step.
    """
    if bucket := _first_to_hold(largest, buckets):
        return pad(share, bucket)
    return share if len(share.n_node) else pad(share, BatchSize(1, 0, 1))
