"""`GINEConv`, of Hu et al. (2020)."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor

from isthmus.graph import Array
from isthmus.ops import Edges, Linear, Ops
from isthmus_pyg.nn.base import DropIn, has_hooks, is_plain_linear, pair, sort, weights_of
from isthmus_pyg.paths import get_ops


class GINEConv(DropIn, torch_geometric.nn.GINEConv):
    """`torch_geometric.nn.GINEConv` on the fused kernels. So are the linear maps that `nn` starts with."""

    def forward(self, x: Any, edge_index: Any, edge_attr: Any = None, size: Any = None) -> Tensor:
        (source, target), lin = pair(x), self.lin
        matrices = (source, edge_attr) if target is None else (source, target, edge_attr)
        if (
            not self._covers(edge_index, matrices, (lin,))
            or (targets := self._targets(edge_index, source, target, size)) is None
            or (target is not None and target.shape[1] != source.shape[1])
            or (lin is None and source.shape[1] != edge_attr.shape[1])
        ):
            # propagate_type: (x: OptPairTensor, edge_attr: OptTensor)
            return super().forward(x, edge_index, edge_attr, size)

        edges = self._edges(edge_index, source.shape[0], targets)
        if torch.is_grad_enabled():  # PyG keeps no `x` for the gradient, so `x += conv(x)` must work.
            copy = source.clone()
            source, target = copy, copy if target is source else target
        own = None if target is None else (target, (1 + self.eps).expand(targets, 1))
        maps, rest = _leading_maps(self.nn)
        out = get_ops(source.device).fuse(gine_conv, source, edge_attr, weights_of(lin), edges, own, maps)
        for module in rest:
            out = module(out)
        return out


def _leading_maps(nn: Any) -> tuple[tuple[tuple[Linear, bool], ...], list[Any]]:
    """The linear maps that `nn` starts with, each with whether a ReLU follows, and the modules after them."""
    if type(nn) is not torch.nn.Sequential or has_hooks(nn):
        return (), [nn]
    maps, rest = [], list(nn)
    while rest and is_plain_linear(rest[0]):
        layer: Any = rest.pop(0)
        relu = bool(rest) and type(rest[0]) is torch.nn.ReLU and not has_hooks(rest[0])
        maps.append((Linear(layer.weight.t(), layer.bias), relu))
        del rest[:relu]
    return tuple(maps), rest


def gine_conv(
    ops: Ops,
    source: Array,
    features: Array,
    layer: Linear | None,
    edges: Edges,
    own: tuple[Array, Array] | None,
    maps: tuple[tuple[Linear, bool], ...],
) -> Array:
    terms = features if layer is None else ops.linear(features, layer)
    total = ops.rectified_sum(source, terms, sort(ops, edges))
    total = total if own is None else total + own[0] * own[1]
    for each, relu in maps:
        total = ops.linear(total, each, relu=relu)
    return total
