"""Finds backends and models through entry points, and loads only the one that is asked for."""

import os
from contextlib import suppress
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from isthmus.backend import SPEC_VERSION, Backend
from isthmus.errors import IsthmusError
from isthmus.model import Model

BACKENDS, MODELS = "isthmus.backends", "isthmus.models"
_PREFERRED = ("pyg", "jax")


def backend_names() -> list[str]:
    return sorted(entry_points(group=BACKENDS).names)


def model_names() -> list[str]:
    return sorted(entry_points(group=MODELS).names)


def get_backend(
    name: str | Backend | None = None,
    device: str | None = None,
    *,
    fused: bool = True,
    distributed: bool = False,
) -> Backend:
    """The backend called `name`, else `ISTHMUS_BACKEND`, else the first of pyg, jax and reference to load.

    With `distributed` it joins the job that a launcher has started, and waits for the other processes.
    """
    if isinstance(name, Backend):
        if distributed and name.workers.count == 1:
            raise IsthmusError("for distributed training, give the backend's name and not an instance")
        return name
    found = _chosen_class(name or os.environ.get("ISTHMUS_BACKEND"))
    return found.join(device, fused) if distributed else found(device, fused)


def _chosen_class(name: str | None) -> type[Backend]:
    if name:
        return backend_class(name)
    for preferred in _PREFERRED:
        with suppress(IsthmusError):
            return backend_class(preferred)
    return backend_class("reference")


def backend_class(name: str) -> type[Backend]:
    found = _load(BACKENDS, name, Backend)
    if (version := getattr(found, "spec_version", None)) != SPEC_VERSION:
        raise IsthmusError(f"the {name} backend targets spec version {version}, but this is {SPEC_VERSION}")
    return found


def model_class(name: str) -> type[Model]:
    return _load(MODELS, name, Model)


def name_clashes(group: str) -> list[str]:
    """A sentence for each entry point that is ignored because another package has its name."""
    return [
        f"{_package(entry)} is ignored: it reuses the name {name!r}, which {_package(first)} has"
        for name in sorted(entry_points(group=group).names)
        for first, *others in [_claims(group, name)]
        for entry in others
    ]


def _claims(group: str, name: str) -> list[EntryPoint]:
    """The entry points with this name, the one that counts first: ours, or else by package name."""
    entries = entry_points(group=group, name=name)
    return sorted(entries, key=lambda entry: (_package(entry) != "isthmus", _package(entry)))


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def _load(group: str, name: str, base: type) -> Any:
    kind = base.__name__.lower()
    if not (claims := _claims(group, name)):
        known = ", ".join(sorted(entry_points(group=group).names))
        raise IsthmusError(f"unknown {kind} {name!r}; choose from {known}")
    entry = claims[0]
    try:
        found = entry.load()
    except (Exception, SystemExit) as error:  # A plugin can fail in any way, and must harm nothing else.
        if isinstance(error, ModuleNotFoundError) and entry.extras:
            install = f"pip install '.[{','.join(entry.extras)}]' in the {_package(entry)} source folder"
            raise IsthmusError(f"the {name} {kind} needs {error.name}: run {install}") from error
        raise IsthmusError(f"the {name} {kind} failed to load: {type(error).__name__}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise IsthmusError(f"the {name} {kind}, {entry.value}, is not a subclass of isthmus.{base.__name__}")
    return found
