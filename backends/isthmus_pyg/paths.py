"""Chooses between the fused and the portable path."""

from functools import cache

import torch

from isthmus.ops import Ops
from isthmus_kernels import gpu, why_unavailable
from isthmus_pyg.ops import TorchOps
from isthmus_pyg.threads import openmp_parallel


@cache
def why_not_fused(device: str) -> str | None:
    def start() -> str | None:
        from isthmus_kernels.cpu import runner

        return None if openmp_parallel() and runner.work.address else "this PyTorch was built without OpenMP"

    return gpu.why_unavailable() if gpu.serves(device) else why_unavailable(device, start)


def choose_ops(fused: bool, device: str = "cpu") -> Ops:
    if not fused:
        return TorchOps()
    if gpu.serves(device):
        from isthmus_pyg.gpu import TritonTorchOps

        return TritonTorchOps()
    from isthmus_pyg.fused import FusedTorchOps

    return FusedTorchOps()


def get_ops(device: torch.device | str = "cpu", fused: bool = True) -> Ops:
    """The spec's operations on tensors of this device, fused where there are kernels."""
    kind = torch.device(device).type
    if not torch.compiler.is_compiling():
        return _shared_ops(kind, fused and not is_transforming())
    from isthmus_pyg import compiled

    return compiled.FUSED if fused and has_kernels(kind) else compiled.PORTABLE


def has_kernels(device: str) -> bool:
    """Whether a call that is made now, on this type of device, can reach the kernels."""
    if is_transforming():
        return False
    if not torch.compiler.is_compiling():
        return not why_not_fused(device)
    from isthmus_pyg import compiled

    return device == "cpu" and compiled.AVAILABLE and not torch.compiler.is_exporting()


def is_transforming() -> bool:
    """Under `torch.func`, forward mode or `torch.jit.trace`, none of which can see into a kernel."""
    return (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch.jit.is_tracing()
    )


@cache
def _shared_ops(device: str, fused: bool) -> Ops:
    return choose_ops(fused and not why_not_fused(device), device)
