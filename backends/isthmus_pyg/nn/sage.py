"""`SAGEConv`, of Hamilton et al. (2017)."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.nn import MeanAggregation, SumAggregation
from torch_geometric.utils import degree

from isthmus.graph import Array
from isthmus.ops import Edges, Linear, Ops
from isthmus_pyg.nn.base import DropIn, pair, sort, weights_of
from isthmus_pyg.paths import get_ops


class SAGEConv(DropIn, torch_geometric.nn.SAGEConv):
    """`torch_geometric.nn.SAGEConv`, on the fused kernels where it aggregates by mean or sum."""

    _aggregations = (MeanAggregation, SumAggregation)

    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        source, target = pair(x)
        lin_l, lin_r = self.lin_l, self.lin_r if self.root_weight and target is not None else None
        if (
            not self._covers(edge_index, (source,) if target is None else (source, target), (lin_l, lin_r))
            or (targets := self._targets(edge_index, source, target, size)) is None
        ):
            # propagate_type: (x: OptPairTensor)
            return super().forward(x, edge_index, size)

        source = self.lin(source).relu() if self.project else source
        edges, shares = self._edges(edge_index, source.shape[0], targets), None
        if type(self.aggr_module) is MeanAggregation:
            shares = degree(edges.receivers.ids, targets, source.dtype).clamp_(min=1).reciprocal_()[:, None]
        out = get_ops(source.device).fuse(
            sage_conv,
            source,
            None if target is source or lin_r is None else target,
            edges,
            shares,
            weights_of(lin_l),
            weights_of(lin_r),
        )
        return torch.nn.functional.normalize(out) if self.normalize else out


def sage_conv(
    ops: Ops,
    source: Array,
    target: Array | None,
    edges: Edges,
    shares: Array | None,
    neighbours: Linear,
    root: Linear | None,
) -> Array:
    def aggregate(x: Array) -> Array:
        total = ops.spmm(None, x, sort(ops, edges))
        return total if shares is None else total * shares

    if root is None:
        return ops.linear(aggregate(source), neighbours)
    target, (inputs, outputs) = source if target is None else target, neighbours.weight.shape
    # The sum commutes with the product, so the narrower rows are the ones that cross the edges.
    if inputs <= outputs:
        return ops.linear(aggregate(source), neighbours, ops.linear(target, root))
    messages = ops.linear(source, Linear(neighbours.weight))
    return ops.linear(target, Linear(root.weight, neighbours.bias), aggregate(messages))
