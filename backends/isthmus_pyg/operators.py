"""The two passes of any fused program as `torch.library` operators: `isthmus::forward` and `backward`."""

from hashlib import sha256
from itertools import count
from typing import Any

import torch
from torch import Tensor

from isthmus_kernels.plan import Dim
from isthmus_kernels.program import Program
from isthmus_pyg.fused import plain, run

_WORDS = 16  # Each buffer of an arena starts on a multiple of 64 bytes.

_programs: dict[str, Program] = {}


def name_of(program: Program) -> str:
    """What the operators call this program.

    Inductor caches code on disk by an operator's arguments, so the name is a digest of all that such code
    assumes of the program. Each process traces before it looks there, and so supplies its own kernels.
    """

    def shapes(items: Any) -> list[Any]:
        return [[f"rows{n.index}" if isinstance(n, Dim) else n for n in item.shape] for item in items]

    dtypes = [buffer.dtype for buffer in (*(value.buffer for value in program.outputs), *program.saved)]
    places = program.kept, program.differentiable, program.receiving
    layout = *map(shapes, (program.outputs, program.saved, program.gradients)), dtypes, places
    stem = (
        f"{'+'.join(sorted(program.operations)) or 'sort'}:{sha256(repr(layout).encode()).hexdigest()[:16]}"
    )
    names = (f"{stem}:{number}" for number in count())
    return next(name for name in names if _programs.setdefault(name, program) is program)


@torch.library.custom_op("isthmus::forward", mutates_args=(), device_types="cpu")
def forward(program: str, dims: list[int], inputs: list[Tensor]) -> list[Tensor]:
    """The program's outputs, and then what it saves for `backward`."""
    *outputs, arena = run(_programs[program], False, tuple(dims), torch.get_num_threads(), plain(inputs))
    saved = arena.view(torch.int32)
    # An operator's results must be reproducible to the last word, gaps between buffers included.
    words, start = saved.numpy(), 0
    for length in _saved_lengths(_programs[program], dims):
        words[start + length : (start := start + _padded(length))] = 0
    return [*outputs, saved]


@torch.library.custom_op("isthmus::backward", mutates_args=(), device_types="cpu")
def backward(program: str, dims: list[int], given: list[Tensor]) -> list[Tensor]:
    """The inputs' gradients, from the arrays that the program keeps, the outputs' and what it saved."""
    return run(_programs[program], True, tuple(dims), torch.get_num_threads(), plain(given))


@forward.register_fake
def _(program: str, dims: list[int], inputs: list[Tensor]) -> list[Tensor]:
    words = sum(map(_padded, _saved_lengths(_programs[program], dims)))
    return [*_empty(_programs[program].outputs, dims), torch.empty(words, dtype=torch.int32, device="cpu")]


@backward.register_fake
def _(program: str, dims: list[int], given: list[Tensor]) -> list[Tensor]:
    return _empty(_programs[program].gradients, dims)


def _save(ctx: Any, inputs: tuple[str, list[int], list[Tensor]], output: list[Tensor]) -> None:
    ctx.name, ctx.dims, given = inputs
    program, ends, ctx.count = _programs[ctx.name], [*given, *output], len(given)
    ctx.save_for_backward(*(ends[index] for index in program.kept), output[-1])
    ctx.mark_non_differentiable(*(y for i, y in enumerate(output) if i not in program.differentiable))


def _differentiate(ctx: Any, seeds: list[Tensor]) -> tuple[Any, ...]:
    program, (*kept, saved) = _programs[ctx.name], ctx.saved_tensors
    gradients = backward(ctx.name, ctx.dims, [*kept, *(seeds[i] for i in program.differentiable), saved])
    found = dict(zip(program.receiving, gradients, strict=True))
    return None, None, [found.get(index) for index in range(ctx.count)]


forward.register_autograd(_differentiate, setup_context=_save)


def _bound(size: Any, dims: list[int]) -> int:
    return dims[size.index] if isinstance(size, Dim) else size


def _empty(values: Any, dims: list[int]) -> list[Tensor]:
    return [
        torch.empty([_bound(n, dims) for n in x.shape], dtype=getattr(torch, x.buffer.dtype), device="cpu")
        for x in values
    ]


def _saved_lengths(program: Program, dims: list[int]) -> list[int]:
    return [_bound(buffer.shape[0], dims) * (buffer.row_bytes // 4) for buffer in program.saved]


def _padded(words: int) -> int:
    return (words + _WORDS - 1) // _WORDS * _WORDS
