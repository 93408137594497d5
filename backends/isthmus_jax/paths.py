"""Chooses between the fused and the portable path. Numba is imported only for the first."""

from functools import cache

import jax

from isthmus.graph import Array
from isthmus_jax import workspace
from isthmus_jax.ops import JaxOps
from isthmus_kernels import why_unavailable


@cache
def why_not_fused(device: str) -> str | None:
    def start() -> str | None:
        from isthmus_jax import ffi

        if reason := ffi.why_incompatible():
            return reason
        ffi.register()
        return None

    return why_unavailable(device, start)


def choose_ops(fused: bool) -> JaxOps:
    if not fused:
        return JaxOps()
    from isthmus_jax.fused import FusedJaxOps

    return FusedJaxOps()


def get_ops(fused: bool = True) -> JaxOps:
    """The spec's operations on JAX's default platform, fused where there are kernels."""
    return choose_ops(fused and not why_not_fused(jax.default_backend()))


def new_workspace() -> Array:
    from isthmus_jax import ffi

    return ffi.untouched(workspace.BYTES)
