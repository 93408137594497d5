"""`TransformerConv`, of Shi et al. (2021)."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor

from isthmus.attention import EdgeTerms, dot_attention
from isthmus.graph import Array
from isthmus.ops import Dropout, Edges, Linear, Ops
from isthmus_pyg.nn.base import DropIn, edge_numbers, pair, sort, weights_of
from isthmus_pyg.paths import get_ops


class TransformerConv(DropIn, torch_geometric.nn.TransformerConv):
    """`torch_geometric.nn.TransformerConv` on the fused kernels."""

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        source, target = pair(x)
        lin_edge, lin_skip = self.lin_edge, self.lin_skip if self.root_weight else None
        projections = self.lin_query, self.lin_key, self.lin_value
        matrices = (source, target) if edge_attr is None else (source, target, edge_attr)
        covered = self._covers(edge_index, matrices, (*projections, lin_edge, lin_skip))
        if not covered or (edge_attr is None) != (lin_edge is None):
            # propagate_type: (query: Tensor, key: Tensor, value: Tensor, edge_attr: OptTensor)
            return super().forward(x, edge_index, edge_attr, return_attention_weights)

        adds_skip, wants_weights = self.concat and not self.beta, isinstance(return_attention_weights, bool)
        out, weights = get_ops(source.device).fuse(
            transformer_conv,
            source,
            None if target is source else target,
            self._edges(edge_index, source.shape[0], target.shape[0]),
            tuple(weights_of(each) for each in projections),
            (self.heads, self.out_channels),
            None if edge_attr is None else (edge_attr, weights_of(lin_edge), edge_numbers(edge_index)),
            weights_of(lin_skip) if adds_skip else None,
            self._dropout(edge_index),
            wants_weights,
        )
        if not self.concat:
            out = out.unflatten(1, (self.heads, self.out_channels)).mean(1)
        if lin_skip is not None and not adds_skip:
            skip = lin_skip(target)
            if self.beta:
                out = out.lerp(skip, self.lin_beta(torch.cat([out, skip, out - skip], 1)).sigmoid())
            else:
                out = out + skip
        return (out, (edge_index, weights)) if wants_weights else out


def transformer_conv(
    ops: Ops,
    source: Array,
    target: Array | None,
    edges: Edges,
    projections: tuple[Linear, Linear, Linear],
    heads: tuple[int, int],
    edge_inputs: tuple[Array, Linear, Array] | None,
    skip: Linear | None,
    dropout: Dropout | None,
    wants_weights: bool,
) -> tuple[Array, Array | None]:
    def project(x: Array, layer: Linear) -> Array:
        return ops.linear(x, layer).reshape((x.shape[0], *heads))

    target = source if target is None else target
    q, k, v = map(project, (target, source, source), projections)
    edges, terms, weights = sort(ops, edges), None, None
    if edge_inputs is not None:
        features, layer, numbers = edge_inputs
        terms = EdgeTerms(project(features, layer), ops.segments(numbers, numbers.shape[0]))
    if terms is None and dropout is None and not wants_weights:
        values = ops.sparse_attention(q, k, v, edges)
    else:
        values, weights = dot_attention(ops, q, k, v, edges, terms, dropout)
    out = values.reshape((target.shape[0], heads[0] * heads[1]))
    return out if skip is None else ops.linear(target, skip, out), weights if wants_weights else None
