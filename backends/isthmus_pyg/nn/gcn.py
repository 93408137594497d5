"""`GCNConv`, of Kipf and Welling (2017)."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from isthmus.graph import Array
from isthmus.ops import Edges, Linear, Ops
from isthmus_pyg.nn.base import DropIn, is_plain, sort
from isthmus_pyg.paths import get_ops


class GCNConv(DropIn, torch_geometric.nn.GCNConv):
    """`torch_geometric.nn.GCNConv` on the fused kernels."""

    _cached_edge_index: tuple[Tensor, Tensor | None] | None

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        cache = self._cached_edge_index if self.normalize else None
        index, weights = (edge_index, edge_weight) if cache is None else cache
        if not self._covers(index, (x,), (self.lin,)) or not (weights is None or is_plain(weights, 1)):
            # propagate_type: (x: Tensor, edge_weight: OptTensor)
            return super().forward(x, edge_index, edge_weight)

        nodes, scale, loops = x.shape[0], None, None
        if self.normalize and cache is None and (self.cached or weights is not None):
            index, weights = gcn_norm(
                index, weights, nodes, self.improved, self.add_self_loops, self.flow, x.dtype
            )
            self._cached_edge_index = (index, weights) if self.cached else None
        edges = self._edges(index, nodes, nodes)
        if self.normalize and weights is None:
            scale, loops = _normalise_nodes(edges, x, self.add_self_loops)
        weight, bias = self.lin.weight.t(), self.bias
        # The sum commutes with the product, so the narrower rows are the ones that cross the edges.
        narrows = weight.shape[0] > weight.shape[1]
        layer, column = (
            Linear(weight, None if narrows else bias),
            None if weights is None else weights[:, None],
        )
        out = get_ops(x.device).fuse(gcn_conv, x, edges, layer, narrows, column, scale, loops)
        return out + bias if narrows and bias is not None else out


def _normalise_nodes(edges: Edges, x: Tensor, add_self_loops: bool) -> tuple[Tensor, Tensor | None]:
    """`gcn_norm` of unweighted edges, as two columns and no new edges.

    They are each node's `degree ** -0.5`, and how many self-loops it must gain or lose to have one.
    """
    senders, receivers = edges.senders.ids, edges.receivers.ids

    def count(marks: Tensor) -> Tensor:
        return x.new_zeros(x.shape[0]).scatter_add_(0, receivers, marks)[:, None]

    degree = count(x.new_ones(1).expand(receivers.shape[0]))
    if not add_self_loops:
        return torch.where(degree > 0, degree.rsqrt(), 0.0), None
    loops = 1 - count((senders == receivers).to(x.dtype))
    return (degree + loops).rsqrt(), loops


def gcn_conv(
    ops: Ops,
    x: Array,
    edges: Edges,
    layer: Linear,
    product_first: bool,
    weights: Array | None,
    scale: Array | None,
    loops: Array | None,
) -> Array:
    x, edges = ops.linear(x, layer) if product_first else x, sort(ops, edges)
    if weights is not None:
        total = ops.spmm(weights, x.reshape((x.shape[0], 1, x.shape[1])), edges).reshape(x.shape)
    elif scale is None:
        total = ops.spmm(None, x, edges)
    else:
        x = x * scale
        total = ops.spmm(None, x, edges)
        total = (total if loops is None else total + x * loops) * scale
    return total if product_first else ops.linear(total, layer)
