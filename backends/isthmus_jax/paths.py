"""Chooses between the fused and the portable path."""

import jax

from isthmus.ops import Ops
from isthmus_jax.ops import JaxOps
from isthmus_kernels import why_unavailable


def why_not_fused(device: str) -> str | None:
    if reason := why_unavailable(device):
        return reason
    from isthmus_jax import ffi

    return ffi.why_incompatible()


def choose_ops(fused: bool) -> Ops:
    if not fused:
        return JaxOps()
    from isthmus_jax.fused import FusedJaxOps

    return FusedJaxOps()


def native_ops(fused: bool) -> Ops:
    """The operations for a native module or function, on JAX's default platform."""
    return choose_ops(fused and not why_not_fused(jax.default_backend()))
