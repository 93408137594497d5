"""Sparse attention as a plain function of tensors."""

from torch import Tensor

from isthmus.errors import IsthmusError
from isthmus.ops import check_attention
from isthmus_pyg.paths import get_ops


def sparse_attention(q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor, *, fused: bool = True) -> Tensor:
    """Each node attends over its incoming edges, and gets zeros if it has none.

    `q` is `[targets, heads, head_size]`, and `k` and `v` are `[sources, heads, head_size]`. `edge_index`
    is `[2, edges]`, senders above receivers, in any order. Scores are scaled by `head_size ** -0.5`.
    """
    check_attention(q, k, v)
    if edge_index.dim() != 2 or len(edge_index) != 2:
        raise IsthmusError(f"edge_index must be [2, edges], not {list(edge_index.shape)}")
    ops = get_ops(q.device, fused)
    return ops.sparse_attention(q, k, v, ops.edges(edge_index[0], edge_index[1], len(k), len(q)))
