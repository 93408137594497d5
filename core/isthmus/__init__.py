"""Isthmus: write a graph model once, and train it in PyTorch Geometric or JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from isthmus.backend import Backend as Backend
    from isthmus.errors import IsthmusError as IsthmusError
    from isthmus.graph import Features as Features
    from isthmus.graph import GraphBatch as GraphBatch
    from isthmus.graph import make_graph as make_graph
    from isthmus.model import Model as Model
    from isthmus.ops import Ops as Ops
    from isthmus.parameters import Param as Param
    from isthmus.registry import get_backend as get_backend
    from isthmus.schema import FeatureSpec as FeatureSpec
    from isthmus.schema import Schema as Schema

# Names load on first use, so that `isthmus --help` imports next to nothing.
_HOMES = {
    "Backend": "backend",
    "FeatureSpec": "schema",
    "Features": "graph",
    "GraphBatch": "graph",
    "IsthmusError": "errors",
    "Model": "model",
    "Ops": "ops",
    "Param": "parameters",
    "Schema": "schema",
    "get_backend": "registry",
    "make_graph": "graph",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'isthmus' has no attribute {name!r}")
    return getattr(import_module(f"isthmus.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
