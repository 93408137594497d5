"""Sparse attention as a plain function of arrays."""

from functools import partial

import jax

from isthmus.graph import Array
from isthmus.ops import check_attention
from isthmus_jax.paths import get_ops


@partial(jax.jit, static_argnames="fused")
def sparse_attention(
    q: Array, k: Array, v: Array, senders: Array, receivers: Array, *, fused: bool = True
) -> Array:
    """Each node attends over its incoming edges, and gets zeros if it has none.

    `q` is `[targets, heads, head_size]`, and `k` and `v` are `[sources, heads, head_size]`. The edges
    come in any order. Scores are scaled by `head_size ** -0.5`. Forward-mode and second derivatives
    need `fused=False`.
    """
    check_attention(q, k, v)
    ops = get_ops(fused)
    return ops.sparse_attention(q, k, v, ops.edges(senders, receivers, len(k), len(q)))
