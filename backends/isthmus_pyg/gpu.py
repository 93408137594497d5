"""Launches the Triton kernels on tensors, under autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from isthmus.errors import IsthmusError
from isthmus.ops import Edges, Segments
from isthmus_kernels.gpu.launches import Output
from isthmus_kernels.gpu.ops import Rule, TritonOps
from isthmus_pyg.ops import TorchOps


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, ops: TritonOps, rule: Rule, index: Any, *inputs: Tensor | None) -> Tensor:
        results = rule.forward(ops, index, *inputs)
        context.call = ops, rule, index
        context.save_for_backward(*rule.kept(inputs, results))
        return results[0]

    @staticmethod
    @once_differentiable
    def backward(context: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        ops, rule, index = context.call
        return None, None, None, *rule.backward(ops, index, seed.contiguous(), *context.saved_tensors)


class TritonTorchOps(TritonOps, TorchOps):
    float32 = torch.float32

    def __init__(self) -> None:
        super().__init__()
        self.uses_torch_scatter = False  # Segments carry the kernels' index instead.

    def differentiable(self, rule: Rule, index: Segments | Edges, *inputs: Tensor | None) -> Tensor:
        return _Function.apply(self, rule, index, *inputs)

    def launch(
        self, kernel: Any, programs: int, inputs: Sequence[Any], outputs: Sequence[Output], **constants: int
    ) -> list[Tensor]:
        inputs = [x.contiguous().resolve_neg() if isinstance(x, Tensor) else x for x in inputs]
        device = inputs[0].device
        if strays := {str(x.device) for x in inputs if isinstance(x, Tensor) and x.device != device}:
            raise IsthmusError(f"expected every tensor on {device}, but one is on {strays.pop()}")
        results = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in outputs]
        with torch.cuda.device_of(inputs[0]):  # Triton launches on the current device.
            kernel[(programs,)](*inputs, *results, **constants)
        return results

    def arange(self, stop: int, like: Tensor) -> Tensor:
        return torch.arange(stop, dtype=like.dtype, device=like.device)

    def sort(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x.contiguous().sort(stable=True)

    def searchsorted(self, ordered: Tensor, values: Tensor) -> Tensor:
        return torch.searchsorted(ordered, values)
