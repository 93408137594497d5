"""Collects the checks, and runs them on each path of a backend."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from isthmus import registry
from isthmus.backend import Backend
from isthmus.conformance import blocks, calls, dense, sparse, training
from isthmus.conformance.judge import Check, ConformanceError, Judge
from isthmus.conformance.models import SCHEMA, ModelChecks, registered_checks
from isthmus.conformance.report import Report, Result, Status, describe
from isthmus.errors import IsthmusError, UnsupportedError
from isthmus.losses import Loss, binary_cross_entropy
from isthmus.model import Model
from isthmus.schema import Schema

BackendChoice = str | type[Backend]


def conform(
    backend: BackendChoice,
    device: str | None = None,
    *,
    only: Sequence[str] = (),
    progress: Callable[[list[Check]], Iterable[Check]] = iter,
) -> Report:
    """Run the suite on a backend's name or class: every check, or those that `only` selects."""
    return _report(select(only), [backend], device, progress)


def check_model(
    model: Model,
    backends: Sequence[BackendChoice] | None = None,
    *,
    schema: Schema = SCHEMA,
    loss: Loss = binary_cross_entropy,
    device: str | None = None,
) -> Report:
    """Check a model on these backends, or on all that start. Raises `ConformanceError` if a check fails.

    The graphs are random and fit `schema`. `loss` is given a label of 0 or 1 for each output.
    """
    if not isinstance(model, Model):
        raise IsthmusError(f"check_model needs an instance of a subclass of isthmus.Model, not {model!r}")
    checks = ModelChecks(model, schema, loss).checks(type(model).__name__)
    report = _report(checks, backends or _working_backends(device), device, iter)
    if report.failures:
        raise ConformanceError("\n\n".join(result.explain() for result in report.failures))
    return report


def select(only: Sequence[str] = ()) -> list[Check]:
    """The checks whose names contain one of `only`, as whole parts between slashes. By default, all."""
    operations = [*dense.operations(), *sparse.operations(), *blocks.operations()]
    checks = [check for operation in operations for check in operation.checks()]
    checks += [*calls.checks(), *training.checks()]
    checks += [check for name in registry.model_names() for check in _registered_model(name)]
    for part in only:
        if not any(f"/{part}/" in f"/{check.name}/" for check in checks):
            known = ", ".join(dict.fromkeys(check.name.split("/")[0] for check in checks))
            raise IsthmusError(f"no check is called {part!r}; choose from {known}")
    return [check for check in checks if not only or any(f"/{part}/" in f"/{check.name}/" for part in only)]


def run(check: Check, backend: BackendChoice, device: str | None = None) -> list[Result]:
    """The check's result on the fused path, if the backend has one, and on the portable path."""
    make = registry.backend_class(backend) if isinstance(backend, str) else backend
    # Each run gets a new instance, whose record of fused operations is then this check's alone.
    instances = [make(device, True)]
    if instances[0].path == "fused":
        instances.append(make(device, False))
    return [run_once(check, instance) for instance in instances]


def run_once(check: Check, backend: Backend) -> Result:
    judge, detail = Judge(), ""
    status: Status = "failed"
    try:
        with np.errstate(all="ignore"):  # Many cases are made to overflow, or hold NaN.
            check.run(backend, judge)
        status = "passed"
    except UnsupportedError as error:
        status, detail = "unsupported", str(error)
    except ConformanceError as error:
        detail = str(error)
    except Exception as error:  # A crash fails its own check, and the rest go on.
        detail = f"{type(error).__name__}: {error}"
    kernels = sorted(backend.fused_operations())
    return Result(
        check=check.name,
        backend=backend.name,
        device=backend.device,
        path="fused" if kernels else {"fused": "fallback", "portable": "portable"}[backend.path],
        kernels=kernels,
        status=status,
        error=judge.error,
        share_of_tolerance=judge.share,
        cases=judge.cases if status != "unsupported" else [],
        detail=detail,
        failing_input=describe(judge.inputs) if status == "failed" else "",
    )


def _report(
    checks: list[Check],
    backends: Sequence[BackendChoice],
    device: str | None,
    progress: Callable[[list[Check]], Iterable[Check]],
) -> Report:
    return Report(
        [r for backend in backends for check in progress(checks) for r in run(check, backend, device)]
    )


def _working_backends(device: str | None) -> list[BackendChoice]:
    working: list[BackendChoice] = []
    for name in registry.backend_names():
        with suppress(Exception):  # `isthmus backends` says what is wrong with the others.
            working.append(type(registry.get_backend(name, device)))
    if not working:
        raise IsthmusError(f"no backend has the device {device!r}")
    return working


def _registered_model(name: str) -> list[Check]:
    try:
        return registered_checks(name, registry.model_class(name)())
    except Exception as error:  # A broken plugin is reported, and is no fault of the backend.
        return [Check(f"model/{name}", partial(_unavailable, str(error)))]


def _unavailable(reason: str, backend: Backend, judge: Judge) -> None:
    raise UnsupportedError(reason)
