"""The operations under `torch.compile`.

Dynamo passes over each call as one node. AOTAutograd then runs that node on fake tensors, finds the
block's program as an eager call would, and leaves the program's `operators` in the graph.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_scalar

from isthmus.ops import Result, Segments
from isthmus_kernels.fused import Request
from isthmus_kernels.program import Program
from isthmus_kernels.recorder import OPERATIONS
from isthmus_kernels.signature import Signature, describe
from isthmus_pyg import operators
from isthmus_pyg.fused import FusedTorchOps
from isthmus_pyg.ops import TorchOps
from isthmus_pyg.paths import why_not_fused


class _PortableOps(TorchOps):
    def checked(self, indices: Tensor, limit: int, what: str) -> Tensor:
        # Reading the extremes into Python would break the graph.
        torch._assert_async(((indices >= 0) & (indices < limit)).all(), f"{what} is out of range")
        return indices


class _Size:
    """A size that `describe` can look up, though it may be a symbol."""

    def __init__(self, size: Any) -> None:
        self.size = size

    def __eq__(self, other: Any) -> bool:
        return guard_or_false(self.size == other.size)

    def __hash__(self) -> int:
        return 0


class _Array:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.dtype, self.shape = tensor, tensor.dtype, tuple(map(_Size, tensor.shape))


def _stand_in(item: Any) -> Any:
    if type(item) is Segments:
        return Segments(_stand_in(item.ids), _Size(item.size), _stand_in(item.sort))
    if isinstance(item, tuple | list):
        return getattr(item, "_make", type(item))(map(_stand_in, item))
    if isinstance(item, torch.SymInt | torch.SymFloat | torch.SymBool):
        return guard_scalar(item)
    return _Array(item) if isinstance(item, Tensor) else item


def _specialised(structure: Any) -> Any:
    """Only row counts stay symbolic. A program is for one width, so the graph is guarded on the rest."""
    if type(structure) is tuple:
        return tuple(map(_specialised, structure))
    return int(structure.size) if isinstance(structure, _Size) else structure


class _OperatorOps(FusedTorchOps, _PortableOps):
    """What a node runs, beyond Dynamo's sight."""

    def _attempt(self, block: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        structure, arrays, dims = describe(_stand_in(arguments))
        tensors, sizes = [array.tensor for array in arrays], tuple(dim.size for dim in dims)
        done = self.execute(Request(block, Signature(_specialised(structure), tensors, sizes)), tensors)
        return done and done[0].result(tensors, done[1])

    def launch(self, request: Request, program: Program, arrays: list[Tensor]) -> Sequence[Tensor]:
        return operators.forward(operators.name_of(program), list(request.dims), arrays)[:-1]


@torch.compiler.allow_in_graph
def _block_node(module: str, name: str, arguments: tuple[Any, ...]) -> Any:
    return _OperatorOps().fuse(getattr(sys.modules[module], name), *arguments)


@torch.compiler.allow_in_graph
def _operation_node(name: str, arguments: tuple[Any, ...], options: tuple[tuple[str, Any], ...]) -> Any:
    return getattr(_OperatorOps(), name)(*arguments, **dict(options))


@torch.compiler.allow_in_graph
def _sort_node(ids: Tensor, size: int) -> Any:
    return _OperatorOps().segments(ids, size)[::2]


class _NodeOps(_PortableOps):
    """What Dynamo traces."""

    def fuse(self, block: Callable[..., Result], *arguments: Any) -> Result:
        if getattr(sys.modules[block.__module__], block.__name__, None) is not block:
            return block(self, *arguments)
        return _block_node(block.__module__, block.__name__, arguments)

    def segments(self, ids: Tensor, size: int) -> Segments:
        checked, sort = _sort_node(ids, size)
        return Segments(checked, size, sort)


def _as_node(name: str) -> Callable[..., Any]:
    return lambda _, *arguments, **options: _operation_node(name, arguments, tuple(options.items()))


for _name in OPERATIONS:
    setattr(_NodeOps, _name, _as_node(_name))

AVAILABLE = not why_not_fused("cpu")
FUSED, PORTABLE = _NodeOps(torch_scatter=False), _PortableOps(torch_scatter=False)
