"""Chooses between the fused and the portable path."""

from isthmus.ops import Ops
from isthmus_kernels import why_unavailable
from isthmus_pyg.ops import TorchOps
from isthmus_pyg.threads import openmp_parallel


def why_not_fused(device: str) -> str | None:
    return why_unavailable(device) or (None if openmp_parallel() else "this PyTorch was built without OpenMP")


def choose_ops(fused: bool) -> Ops:
    if not fused:
        return TorchOps()
    from isthmus_pyg.fused import FusedTorchOps

    return FusedTorchOps()
