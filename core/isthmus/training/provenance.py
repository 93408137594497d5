"""What a run records about the software that made it."""

import platform
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, entry_points, version
from typing import Any

from isthmus.backend import Backend
from isthmus.errors import IsthmusError
from isthmus.model import Model
from isthmus.registry import MODELS, model_class


def versions_of(packages: Iterable[str]) -> dict[str, str]:
    """The version of each of these packages that is installed."""
    versions = {}
    for package in packages:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def describe_backend(backend: Backend) -> dict[str, Any]:
    versions = versions_of(("isthmus", "numpy", *backend.packages))
    return {
        "backend": {
            "name": backend.name,
            "device": backend.device,
            "workers": backend.workers.count,
            "path": backend.path,
            "fused_operations": sorted(backend.fused_operations()),
        },
        "versions": {"python": platform.python_version(), **versions},
    }


def registered_name(model: Model) -> str | None:
    """The name under which the model's class is installed, or None for one defined in a script."""
    for entry in entry_points(group=MODELS):
        with suppress(IsthmusError):
            # A package that was never imported didn't define this class, so leave it unloaded.
            if entry.module.partition(".")[0] in sys.modules and model_class(entry.name) is type(model):
                return entry.name
    return None
