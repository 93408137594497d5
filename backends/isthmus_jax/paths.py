"""Chooses between the fused and the portable path. Numba is imported only for the first."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec

import jax

from isthmus.graph import Array
from isthmus_jax import workspace
from isthmus_jax.ops import JaxOps
from isthmus_kernels import gpu, why_unavailable


@cache
def why_not_fused(device: str) -> str | None:
    def start() -> str | None:
        from isthmus_jax import ffi

        if reason := ffi.why_incompatible():
            return reason
        ffi.register()
        return None

    return gpu.why_unavailable(_start_triton) if gpu.serves(device) else why_unavailable(device, start)


def _start_triton() -> str | None:
    if gpu.interpreted():
        return "jax-triton can't use Triton's interpreter"
    if not find_spec("jax_triton"):
        return "jax-triton isn't installed; it needs Python 3.12, JAX 0.11 and Triton 3.7"
    # It may have been installed without regard to its requirements, and then fails only at a launch.
    if tuple(map(int, import_module("triton").__version__.split(".")[:2])) < (3, 7):
        return "jax-triton needs Triton 3.7 or later"
    import_module("jax_triton")
    return None


def choose_ops(fused: bool, device: str = "cpu") -> JaxOps:
    if not fused:
        return JaxOps()
    if gpu.serves(device):
        from isthmus_jax.gpu import TritonJaxOps

        return TritonJaxOps()
    from isthmus_jax.fused import FusedJaxOps

    return FusedJaxOps()


def get_ops(fused: bool = True) -> JaxOps:
    """The spec's operations on JAX's default platform, fused where there are kernels."""
    platform = jax.default_backend()
    return choose_ops(fused and not why_not_fused(platform), platform)


def new_workspace() -> Array:
    from isthmus_jax import ffi

    return ffi.untouched(workspace.BYTES)
