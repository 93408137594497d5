"""Dropout's randomness: a hash of (seed, step, site, graph, row in the graph, feature).

It has no state, so a mask doesn't depend on padding, the backend, the device or the number of workers.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from isthmus.graph import Array, GraphBatch, starts_of

ROUNDS = ((16, 0x21F0AAAD), (15, 0x735A2D97), (15, 1))
"""The shift and the multiplier of each round of Wellons's low-bias 32-bit hash."""
BITS = 24
"""How many low bits of a hash are compared with the dropout rate."""


class Keys(NamedTuple):
    """An int32 for each row of a batch, from which one training step's masks follow."""

    nodes: Array
    edges: Array
    graphs: Array


def mix(x: Array) -> Array:
    """Hash int32s of any array library."""
    for shift, multiplier in ROUNDS:
        x = (x ^ ((x >> shift) & (1 << 32 - shift) - 1)) * multiplier
    return x


def threshold(rate: float) -> int:
    """An element is dropped if the low `BITS` of its hash are below this."""
    return round(rate * (1 << BITS))


def gain(rate: float) -> float:
    """What the elements that are kept are multiplied by."""
    return 1 / (1 - rate) if rate < 1 else 0.0


def draw_keys(batch: GraphBatch, seed: int, step: int, graphs: ArrayLike | None = None) -> Keys:
    """The keys for one step. `graphs` numbers the batch's real graphs, as by their place in the data set."""
    numbers = np.arange(len(batch.n_node), dtype=np.int32)
    if graphs is not None:
        numbers[: np.size(graphs)] = graphs
    firsts = mix(numbers ^ np.random.SeedSequence([seed, step]).generate_state(3).view(np.int32)[:, None])

    def rows(first: np.ndarray, counts: np.ndarray) -> np.ndarray:
        keys = (first - starts_of(counts).astype(np.int32)).repeat(counts)
        return keys + np.arange(len(keys), dtype=np.int32)

    return Keys(rows(firsts[0], batch.n_node), rows(firsts[1], batch.n_edge), firsts[2])
