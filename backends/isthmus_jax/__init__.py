"""Isthmus for JAX, Jraph and Haiku."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from isthmus_jax.attention import sparse_attention
from isthmus_jax.convert import from_jraph, to_jraph
from isthmus_jax.paths import get_ops

if TYPE_CHECKING:
    from isthmus_jax.module import GraphModule, weights_from_haiku

__all__ = ["GraphModule", "from_jraph", "get_ops", "sparse_attention", "to_jraph", "weights_from_haiku"]


def __getattr__(name: str) -> Any:
    # Only these need Haiku.
    if name in ("GraphModule", "weights_from_haiku"):
        return getattr(import_module("isthmus_jax.module"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
