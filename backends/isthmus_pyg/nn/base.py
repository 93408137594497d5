"""What the drop-in layers share: deciding whether the kernels cover a call, and converting its arguments."""

import copy
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch_geometric import EdgeIndex
from torch_geometric.nn import Linear as PygLinear
from torch_geometric.nn import MessagePassing, SumAggregation

from isthmus.ops import Dropout, Edges, Linear, Ops, Segments
from isthmus_pyg.paths import has_kernels

_STEPS = ("message", "aggregate", "update", "edge_update")
_DRIVERS = ("propagate", "edge_updater")
_HOOKS = tuple(
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
)


class DropIn(MessagePassing):
    """Mix it in ahead of a PyG layer, whose own `forward` serves whatever the kernels don't cover.

    PyG generates code from the `propagate_type` comment in a layer's source. It finds that source by the
    class's name, which is ours too, so each layer repeats the comment.
    """

    _aggregations: ClassVar[tuple[type, ...]] = (SumAggregation,)
    _overridden: ClassVar[bool]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # PyG generates the drivers for each class, in modules that are named after them.
        cls._overridden = not all(
            module.startswith("torch_geometric.") or module.endswith(_DRIVERS)
            for module in (getattr(cls, name).__module__ for name in _STEPS + _DRIVERS)
        )

    def __prepare_scriptable__(self) -> Module:
        """TorchScript gets PyG's own layer, with the same parameters."""
        if DropIn not in type(self).__bases__:
            return self
        layer = copy.copy(self)
        layer.__class__ = type(self).__bases__[-1]
        layer._set_jittable_templates()
        return layer

    def _covers(self, edge_index: Any, matrices: tuple[Any, ...], linears: tuple[Module | None, ...]) -> bool:
        """Whether the kernels can stand in for message passing and for calling `linears`."""
        return (
            type(edge_index) in (Tensor, EdgeIndex)
            and edge_index.layout == torch.strided
            and edge_index.dtype in (torch.int64, torch.int32)
            and edge_index.dim() == 2
            and edge_index.shape[0] == 2
            and all(is_plain(matrix, 2) for matrix in matrices)
            and all(is_plain_linear(linear) for linear in linears if linear is not None)
            and self._passes_plain_messages()
            and not torch.is_autocast_enabled(edge_index.device.type)
            and has_kernels(edge_index.device.type)
        )

    def _passes_plain_messages(self) -> bool:
        aggregation, own = self.aggr_module, self.__dict__
        return (
            not (self._overridden or self._explain)
            and self.node_dim in (0, -2)
            and type(aggregation) in self._aggregations
            and not has_hooks(aggregation)
            and not any(own[name] for name in _HOOKS)
            and not any(name in own for name in _STEPS)
        )

    def _edges(self, edge_index: Tensor, sources: int, targets: int) -> Edges:
        """The edges as they come. A block sorts them, with `sort`, in the same call as the rest."""
        first, second = (edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index).unbind()
        senders, receivers = (first, second) if self.flow == "source_to_target" else (second, first)
        return Edges(Segments(senders, sources), Segments(receivers, targets))

    def _targets(self, edge_index: Tensor, source: Tensor, target: Tensor | None, size: Any) -> int | None:
        """The number of receiving nodes, or None where it is PyG's to say."""
        given = edge_index.sparse_size() if isinstance(edge_index, EdgeIndex) else size or (None, None)
        sources = source.shape[0]
        targets = target.shape[0] if target is not None else sources if given[1] is None else given[1]
        agreed = (given[0] is None or given[0] == sources) and (given[1] is None or given[1] == targets)
        # Against the flow, PyG takes a pair of features for one end and their sizes for the other.
        return targets if agreed and (self.flow == "source_to_target" or sources == targets) else None

    def _dropout(self, edge_index: Tensor) -> Dropout | None:
        """A mask for attention weights, which follows from one draw of PyTorch's generator."""
        if not self.training or self.dropout == 0:
            return None
        if not 0 <= self.dropout <= 1:
            raise ValueError(f"dropout must be between 0 and 1, not {self.dropout}")
        first = torch.randint(-(2**31), 2**31 - 1, (1,), dtype=torch.int32, device=edge_index.device)
        return Dropout(first + edge_numbers(edge_index), self.dropout, 0)


def sort(ops: Ops, edges: Edges) -> Edges:
    senders, receivers = edges
    return ops.edges(senders.ids, receivers.ids, senders.size, receivers.size)


def edge_numbers(edge_index: Tensor) -> Tensor:
    return torch.arange(edge_index.shape[1], dtype=torch.int32, device=edge_index.device)


def pair(x: Any) -> tuple[Any, Any]:
    """The features of the sources and of the targets."""
    return (x[0], x[1]) if isinstance(x, tuple | list) else (x, x)


def weights_of(linear: PygLinear | None) -> Linear | None:
    return None if linear is None else Linear(linear.weight.t(), linear.bias)


def is_plain(x: Any, rank: int) -> bool:
    return (
        type(x) in (Tensor, Parameter)
        and x.dtype == torch.float32
        and x.layout == torch.strided
        and x.dim() == rank
    )


def is_plain_linear(linear: Module) -> bool:
    """Not lazy, hooked, pruned, quantised or wrapped."""
    return (
        type(linear) in (PygLinear, torch.nn.Linear) and not has_hooks(linear) and is_plain(linear.weight, 2)
    )


def has_hooks(module: Module) -> bool:
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )
