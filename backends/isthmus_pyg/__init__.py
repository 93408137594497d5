"""Isthmus for PyTorch and PyTorch Geometric."""

from importlib import import_module
from types import ModuleType

from isthmus_pyg.attention import sparse_attention
from isthmus_pyg.buffers import release_buffers
from isthmus_pyg.convert import from_pyg, to_pyg
from isthmus_pyg.module import GraphModule
from isthmus_pyg.paths import get_ops

__all__ = ["GraphModule", "from_pyg", "get_ops", "release_buffers", "sparse_attention", "to_pyg"]


def __getattr__(name: str) -> ModuleType:
    # The layers load PyG, which takes seconds.
    if name == "nn":
        return import_module("isthmus_pyg.nn")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
