"""The operations under `torch.compile`.

Dynamo passes over each call as one node. AOTAutograd then runs that node on fake tensors, finds the
block's program as an eager call would, and leaves the program's `operators` in the graph.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_scalar

from isthmus.ops import Segments
from isthmus_kernels.fused import Request
from isthmus_kernels.program import Program
from isthmus_kernels.signature import Signature, describe
from isthmus_pyg import operators
from isthmus_pyg.fused import FusedTorchOps
from isthmus_pyg.ops import TorchOps
from isthmus_pyg.paths import why_not_fused

_blocks: list[Callable[..., Any]] = []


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
        return Segments(_stand_in(item.ids), cast(int, _Size(item.size)), _stand_in(item.sort))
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


class _OperatorOps(FusedTorchOps):
    def launch(self, request: Request, program: Program, arrays: list[Tensor]) -> Sequence[Tensor]:
        return operators.forward(operators.name_of(program), list(request.dims), arrays)[:-1]


def attempt(block: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """The block's result from the operators, or None if it has no program."""
    # An exported program must run where Isthmus isn't installed.
    return None if torch.compiler.is_exporting() else _node(_number(block), arguments)


@torch.compiler.assume_constant_result
def _number(block: Callable[..., Any]) -> int:
    """A function can't be an argument of a node, but its place in a list can."""
    if block not in _blocks:
        _blocks.append(block)
    return _blocks.index(block)


@torch.compiler.allow_in_graph
def _node(number: int, arguments: tuple[Any, ...]) -> Any:
    return _call_operator(_blocks[number], arguments)


@torch.compiler.disable  # Or after a graph break, Dynamo would trace it as a frame of its own.
def _call_operator(block: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    structure, arrays, dims = describe(_stand_in(arguments))
    tensors, sizes = [array.tensor for array in arrays], tuple(cast(_Size, dim).size for dim in dims)
    done = _OperatorOps().execute(Request(block, Signature(_specialised(structure), tensors, sizes)), tensors)
    return done and done[0].result(tensors, done[1])


AVAILABLE = not why_not_fused("cpu")
FUSED, PORTABLE = FusedTorchOps(), _PortableOps(torch_scatter=False)
