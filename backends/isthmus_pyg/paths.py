"""Chooses between the fused and the portable path."""

from functools import cache

import torch

from isthmus.ops import Ops
from isthmus_kernels import why_unavailable
from isthmus_pyg.ops import TorchOps
from isthmus_pyg.threads import openmp_parallel

_TRACEABLE = TorchOps(torch_scatter=False)


@cache
def why_not_fused(device: str) -> str | None:
    def start() -> str | None:
        from isthmus_kernels.cpu import runner

        return None if openmp_parallel() and runner.work.address else "this PyTorch was built without OpenMP"

    return why_unavailable(device, start)


def choose_ops(fused: bool) -> Ops:
    if not fused:
        return TorchOps()
    from isthmus_pyg.fused import FusedTorchOps

    return FusedTorchOps()


def ops_for(device: str, fused: bool) -> Ops:
    """The operations for a native module or function. `torch.compile` gets those that it can trace."""
    return _TRACEABLE if torch.compiler.is_compiling() else _shared_ops(device, fused)


@cache
def _shared_ops(device: str, fused: bool) -> Ops:
    return choose_ops(fused and not why_not_fused(device))
