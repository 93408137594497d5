"""The random-walk encoding of Dwivedi et al. (2022): the chance of being back at a node after each step.

A step takes one of the edges that leave the node, all equally likely, and a walk ends where there is none.
"""

from functools import partial

import numpy as np

from isthmus.data.stacks import Stack, encode_stacks
from isthmus.data.store import GraphStore
from isthmus.errors import IsthmusError

MAX_WORK = 10**10
"""The most for one graph's `nodes * (nodes + edges)`, which is the arithmetic of a step from every node."""

DENSE_NODES = 128
"""Up to this size, powers of the full matrix are quicker than sparse products."""

_WALKS_AT_ONCE = 32


def random_walk_encoding(graphs: GraphStore, size: int) -> np.ndarray:
    """Each node's probability of return after 1 to `size` steps."""
    work = graphs.n_node * (graphs.n_node + graphs.n_edge.astype(np.int64))
    if work.max(initial=0) > MAX_WORK:
        worst = work.argmax()
        raise IsthmusError(
            f"graph {worst} has {graphs.n_node[worst]:,} nodes and {graphs.n_edge[worst]:,} edges, but the "
            f"random-walk encoding needs nodes * (nodes + edges) to be at most {MAX_WORK:,} in a graph"
        )
    return encode_stacks(graphs, size, DENSE_NODES, partial(_returns, steps=size))


def _returns(stack: Stack, steps: int) -> np.ndarray:
    graphs, nodes, owners, senders, receivers = stack
    rows = owners * nodes + senders
    chances = 1 / np.bincount(rows)[rows]
    if nodes > DENSE_NODES:
        return _sparse_returns(nodes, senders, receivers, chances, steps)[None]
    flat: np.ndarray = np.bincount(rows * nodes + receivers, chances, graphs * nodes**2)
    step = flat.reshape(graphs, nodes, nodes)
    returns = np.empty((graphs, nodes, steps))
    # A walk is a way out and a way back, so only half of the powers are needed.
    out, back = step, np.broadcast_to(np.eye(nodes), step.shape)
    for done in range(steps):
        if done % 2:
            back = out
        elif done:
            out = out @ step
        returns[..., done] = np.einsum("gij,gji->gi", out, back)
    return returns


def _sparse_returns(
    nodes: int, senders: np.ndarray, receivers: np.ndarray, chances: np.ndarray, steps: int
) -> np.ndarray:
    from scipy import sparse

    step = sparse.csr_array((chances, (receivers, senders)), (nodes, nodes))
    returns = np.empty((nodes, steps))
    for first in range(0, nodes, _WALKS_AT_ONCE):
        places = np.eye(nodes, min(_WALKS_AT_ONCE, nodes - first), -first)
        for done in range(steps):
            places = step @ places
            returns[first : first + _WALKS_AT_ONCE, done] = places.diagonal(-first)
    return returns
