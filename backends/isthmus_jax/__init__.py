"""Isthmus for JAX, Jraph and Haiku."""

from isthmus_jax.attention import sparse_attention
from isthmus_jax.convert import from_jraph, to_jraph
from isthmus_jax.module import GraphModule, weights_from_haiku

__all__ = ["GraphModule", "from_jraph", "sparse_attention", "to_jraph", "weights_from_haiku"]
