"""Isthmus for PyTorch and PyTorch Geometric."""

from isthmus_pyg.attention import sparse_attention
from isthmus_pyg.buffers import release_buffers
from isthmus_pyg.convert import from_pyg, to_pyg
from isthmus_pyg.module import GraphModule

__all__ = ["GraphModule", "from_pyg", "release_buffers", "sparse_attention", "to_pyg"]
