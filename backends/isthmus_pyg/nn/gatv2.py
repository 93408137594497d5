"""`GATv2Conv`, of Brody et al. (2022)."""

from typing import Any

import torch_geometric.nn
from torch import Tensor
from torch_geometric.utils import add_self_loops, remove_self_loops

from isthmus.attention import additive_attention
from isthmus.graph import Array
from isthmus.ops import Dropout, Edges, Linear, Ops
from isthmus_pyg.nn.base import DropIn, is_plain, pair, sort, weights_of
from isthmus_pyg.paths import get_ops


class GATv2Conv(DropIn, torch_geometric.nn.GATv2Conv):
    """`torch_geometric.nn.GATv2Conv` on the fused kernels."""

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        source, target = pair(x)
        lin_l, lin_r, lin_edge = self.lin_l, self.lin_r, None if edge_attr is None else self.lin_edge
        covered = self._covers(edge_index, (source, target), (lin_l, lin_r, lin_edge))
        if edge_attr is not None:
            covered = covered and lin_edge is not None and (is_plain(edge_attr, 2) or is_plain(edge_attr, 1))
        if not covered or self._targets(edge_index, source, target, None) is None:
            # edge_updater_type: (x: PairTensor, edge_attr: OptTensor)
            # propagate_type: (x: PairTensor, alpha: Tensor)
            return super().forward(x, edge_index, edge_attr, return_attention_weights)

        if self.add_self_loops:
            nodes = min(source.shape[0], target.shape[0])
            edge_index, edge_attr = remove_self_loops(edge_index, edge_attr)
            edge_index, edge_attr = add_self_loops(edge_index, edge_attr, self.fill_value, nodes)
        if edge_attr is not None and edge_attr.dim() == 1:
            edge_attr = edge_attr[:, None]
        out, weights = get_ops(source.device).fuse(
            gatv2_conv,
            source,
            None if target is source else target,
            self._edges(edge_index, source.shape[0], target.shape[0]),
            weights_of(lin_l),
            None if lin_r is lin_l and target is source else weights_of(lin_r),
            Linear(self.att.squeeze(0)),
            self.negative_slope,
            None if edge_attr is None else (edge_attr, weights_of(lin_edge)),
            self._dropout(edge_index),
            bool(return_attention_weights),
        )
        if not self.concat:
            out = out.unflatten(1, (self.heads, self.out_channels)).mean(1)
        if self.res is not None:
            out = out + self.res(target)
        if self.bias is not None:
            out = out + self.bias
        return (out, (edge_index, weights)) if return_attention_weights else out


def gatv2_conv(
    ops: Ops,
    source: Array,
    target: Array | None,
    edges: Edges,
    key: Linear,
    query: Linear | None,
    attention: Linear,
    slope: float,
    edge_inputs: tuple[Array, Linear] | None,
    dropout: Dropout | None,
    wants_weights: bool,
) -> tuple[Array, Array | None]:
    heads, size = attention.weight.shape

    def project(x: Array, layer: Linear) -> Array:
        return ops.linear(x, layer).reshape((x.shape[0], heads, size))

    k = project(source, key)
    q = k if query is None else project(source if target is None else target, query)
    terms = None if edge_inputs is None else project(*edge_inputs)
    values, weights = additive_attention(ops, q, k, sort(ops, edges), attention, slope, terms, None, dropout)
    # PyG returns this layer's weights after dropout.
    return values.reshape((q.shape[0], heads * size)), ops.dropout(
        weights, dropout
    ) if wants_weights else None
