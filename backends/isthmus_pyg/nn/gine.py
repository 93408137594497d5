"""`GINEConv`, of Hu et al. (2020)."""

from typing import Any

import torch_geometric.nn
from torch import Tensor

from isthmus.graph import Array
from isthmus.ops import Edges, Linear, Ops
from isthmus_pyg.nn.base import DropIn, pair, sort, weights_of
from isthmus_pyg.paths import get_ops


class GINEConv(DropIn, torch_geometric.nn.GINEConv):
    """`torch_geometric.nn.GINEConv` on the fused kernels. `nn` runs as it is."""

    def forward(self, x: Any, edge_index: Any, edge_attr: Any = None, size: Any = None) -> Tensor:
        (source, target), lin = pair(x), self.lin
        matrices = (source, edge_attr) if target is None else (source, target, edge_attr)
        if (
            not self._covers(edge_index, matrices, (lin,))
            or (targets := self._targets(edge_index, source, target, size)) is None
            or (lin is None and source.shape[1] != edge_attr.shape[1])
        ):
            # propagate_type: (x: OptPairTensor, edge_attr: OptTensor)
            return super().forward(x, edge_index, edge_attr, size)

        edges = self._edges(edge_index, source.shape[0], targets)
        out = get_ops(source.device).fuse(gine_conv, source, edge_attr, weights_of(lin), edges)
        return self.nn(out if target is None else out.addcmul(target, 1 + self.eps))


def gine_conv(ops: Ops, source: Array, features: Array, layer: Linear | None, edges: Edges) -> Array:
    terms = features if layer is None else ops.linear(features, layer)
    return ops.rectified_sum(source, terms, sort(ops, edges))
