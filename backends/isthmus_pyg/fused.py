"""Runs fused programs under autograd, on PyTorch's own OpenMP threads."""

import array
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from isthmus.errors import IsthmusError
from isthmus_kernels.cpu import runner
from isthmus_kernels.fused import OUT_OF_RANGE, FusedOps, Request
from isthmus_kernels.program import Program
from isthmus_pyg import buffers
from isthmus_pyg.ops import TorchOps
from isthmus_pyg.paths import is_transforming
from isthmus_pyg.threads import run_on_threads, thread_number_function


def run(
    program: Program, backward: bool, dims: tuple[int, ...], threads: int, given: Sequence[Tensor]
) -> list[Tensor]:
    code, wanted = program.launch(backward, dims, threads)
    results = [buffers.empty(*each) for each in wanted]
    taken = array.array("q", bytes(8 * code[runner.TASKS]))
    header = *[0] * runner.TOTAL, len(taken), taken.buffer_info()[0], thread_number_function()
    job = array.array("q", [*header, 0, code.buffer_info()[0], *map(Tensor.data_ptr, (*given, *results))])
    run_on_threads(runner.work.address, job.buffer_info()[0], code[runner.WORKERS])
    if job[runner.STATUS]:
        raise IsthmusError(OUT_OF_RANGE)
    return results[:-1]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, request: Request, program: Program, *inputs: Tensor) -> tuple[Tensor, ...]:
        context.call = request, program, torch.get_num_threads()
        *outputs, saved = run(program, False, request.dims, context.call[2], inputs)
        kept = [outputs[index - len(inputs)] for index in program.kept if index >= len(inputs)]
        context.save_for_backward(saved, *inputs, *kept)
        context.mark_non_differentiable(
            *(y for i, y in enumerate(outputs) if i not in program.differentiable)
        )
        context.set_materialize_grads(len(program.differentiable) > 1)
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        request, program, threads = context.call
        count = len(context.needs_input_grad) - 2
        saved, *ends = context.saved_tensors
        seeds = tuple(seeds[index] for index in program.differentiable)
        gradients: Sequence[Tensor | None]
        if seeds[0] is None:
            gradients = [None] * len(program.receiving)
        elif torch.is_grad_enabled() or not all(map(torch._C._has_storage, seeds)):
            gradients = _portable_gradients(request, program, ends[:count], seeds, torch.is_grad_enabled())
        else:
            kept = [ends[index] for index in program.kept if index < count] + ends[count:]
            gradients = run(program, True, request.dims, threads, [*kept, *plain(seeds), saved])
        found = dict(zip(program.receiving, gradients, strict=True))
        return None, None, *map(found.get, range(count))


def plain(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors with their values laid out in memory as they read."""
    return [tensor.contiguous().resolve_neg() for tensor in tensors]


@torch.enable_grad()
def _portable_gradients(
    request: Request, program: Program, inputs: Sequence[Tensor], seeds: Sequence[Tensor], create_graph: bool
) -> Sequence[Tensor | None]:
    """The backward kernels have no gradients and take no batch of seeds, so the block is run again."""
    # Views keep one input's gradient apart from another's where they are the same tensor, or related.
    inputs = [x.view_as(x) for x in inputs]
    outputs = program.outputs_in(request.block(TorchOps(torch_scatter=False), *request.arguments(inputs)))
    return torch.autograd.grad(
        [outputs[index] for index in program.differentiable],
        [inputs[index] for index in program.receiving],
        seeds,
        create_graph=create_graph,
        allow_unused=True,
    )


class FusedTorchOps(FusedOps, TorchOps):
    def __init__(self) -> None:
        super().__init__()
        self.uses_torch_scatter = False  # Segments carry the kernels' sort instead.

    def checked(self, indices: Tensor, limit: int, what: str) -> Tensor:
        if not torch.compiler.is_compiling():
            return super().checked(indices, limit, what)
        from isthmus_pyg import compiled

        return compiled.PORTABLE.checked(indices, limit, what)

    def _attempt(self, block: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if is_transforming():
            return None
        if not torch.compiler.is_compiling():
            return super()._attempt(block, arguments)
        from isthmus_pyg import compiled

        return compiled.attempt(block, arguments)

    def execute(self, request: Request, arrays: list[Tensor]) -> tuple[Program, Sequence[Tensor]] | None:
        if not all(isinstance(x, Tensor) and x.is_cpu and x.layout is torch.strided for x in arrays):
            return None
        recording = torch.is_grad_enabled()
        if (program := request.program([recording and x.requires_grad for x in arrays])) is None:
            return None
        return program, self.launch(request, program, plain(arrays))

    def launch(self, request: Request, program: Program, arrays: list[Tensor]) -> Sequence[Tensor]:
        if program.differentiable:
            return _Fused.apply(request, program, *arrays)
        return run(program, False, request.dims, torch.get_num_threads(), arrays)[:-1]
