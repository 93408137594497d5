"""From the command line's arguments to the cases that run. What can be refused is refused here, up front."""

import os
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from shutil import which

from isthmus.errors import IsthmusError
from isthmus.registry import backend_class, backend_names, get_backend
from isthmus_bench import sources
from isthmus_bench.case import Case
from isthmus_bench.contenders import Field
from isthmus_bench.workloads import Choices, Workloads

SHORT_SELECTION = ("train", "inference", "epoch", "models", "layers", "attention", "encoding", "batching")
OWN_SELECTION = ("train", "inference")
"""What runs when the user names data or a model, and no workload."""


def select(arguments: Namespace) -> list[Case]:
    choices = Choices(
        arguments.data,
        arguments.model,
        dict(arguments.set),
        arguments.batch_size,
        arguments.graphs,
        arguments.heads,
    )
    if choices.data:
        sources.users_dataset(choices.data)
    workloads = Workloads(choices, _field(arguments)).cases()
    _require("workload", arguments.workloads, workloads)
    own = choices.data or choices.model or choices.settings
    unnamed = OWN_SELECTION if own else workloads if arguments.all or arguments.size else SHORT_SELECTION
    cases = [
        case
        for name, make in workloads.items()
        if _matches(name, arguments.workloads or unnamed)
        for case in make()
    ]

    # A size also answers to its first words: `dd` picks `dd-8x10`.
    _require("size", arguments.size, [case.size for case in cases], "-*")
    cases = [
        case
        for case in cases
        if (_matches(case.size, arguments.size, "-*") if arguments.size else arguments.all or case.default)
    ]

    named = arguments.contender
    _require("contender", named, [each.name for case in cases for each in case.contenders])
    return [
        replace(case, contenders=kept)
        for case in cases
        if (
            kept := [
                each
                for each in case.contenders
                if (_matches(each.name, named) if named else arguments.all or each.default)
            ]
        )
    ]


def _field(arguments: Namespace) -> Field:
    for backend in arguments.backend:
        backend_class(backend)
    backends = list(dict.fromkeys(arguments.backend)) or [
        each for each in ("pyg", "jax") if each in backend_names()
    ]
    python = arguments.dgl_python and which(os.path.expanduser(arguments.dgl_python))
    if arguments.dgl_python and not python:
        raise IsthmusError(f"--dgl-python: there is no program {arguments.dgl_python!r}")
    if arguments.device != "cpu":
        _require_device(arguments.device, backends)
    return Field(backends, python, arguments.device)


def _require_device(device: str, backends: Sequence[str]) -> None:
    # Every contender inherits this. Otherwise the first JAX process would claim most of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    reasons = []
    for backend in backends:
        try:
            get_backend(backend, device)
        except IsthmusError as error:
            reasons.append(str(error))
    if len(reasons) == len(backends):
        raise IsthmusError(f"there is no GPU called {device!r} to run on: {'; '.join(reasons)}")


def _matches(name: str, patterns: Iterable[str], ending: str = "") -> bool:
    return any(fnmatchcase(name, pattern) or fnmatchcase(name, pattern + ending) for pattern in patterns)


def _require(what: str, patterns: Iterable[str], names: Iterable[str], ending: str = "") -> None:
    known = list(dict.fromkeys(names))
    for pattern in patterns:
        if not any(_matches(name, [pattern], ending) for name in known):
            raise IsthmusError(f"unknown {what} {pattern!r}; choose from {', '.join(known)}")
