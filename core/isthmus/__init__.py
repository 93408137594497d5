"""Isthmus: write a graph model once, and train it in PyTorch Geometric or JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from isthmus.backend import Backend as Backend
    from isthmus.conformance import check_model as check_model
    from isthmus.data import Dataset as Dataset
    from isthmus.data import load_dataset as load_dataset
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
    from isthmus.training import Run as Run
    from isthmus.training import fit as fit
    from isthmus.training import load_run as load_run

# Names load on first use, so that `isthmus --help` imports next to nothing.
_HOMES = {
    "Backend": "backend",
    "Dataset": "data",
    "FeatureSpec": "schema",
    "Features": "graph",
    "GraphBatch": "graph",
    "IsthmusError": "errors",
    "Model": "model",
    "Ops": "ops",
    "Param": "parameters",
    "Run": "training",
    "Schema": "schema",
    "check_model": "conformance",
    "fit": "training",
    "get_backend": "registry",
    "load_dataset": "data",
    "load_run": "training",
    "make_graph": "graph",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'isthmus' has no attribute {name!r}")
    return getattr(import_module(f"isthmus.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
