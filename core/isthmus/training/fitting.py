"""`fit`: from a data set and a model to a run."""

import sys
from collections.abc import Collection, Mapping
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from isthmus.backend import Backend
from isthmus.data import ReadOptions
from isthmus.errors import IsthmusError
from isthmus.losses import Loss
from isthmus.model import Model
from isthmus.registry import get_backend
from isthmus.training import folder
from isthmus.training.checkpoint import Checkpoints, differences, require_same_plan
from isthmus.training.planning import plan_of, untrained_run
from isthmus.training.reading import load_labelled, with_changes
from isthmus.training.recipes import resolve
from isthmus.training.reporting import write_report
from isthmus.training.run import Run
from isthmus.training.saving import contents_of, load_run
from isthmus.training.session import Session
from isthmus.training.task import LOSSES

_FEATURE_OPTIONS = ("standardize", "features", "featurizer", "scaling", "attributes")
"""The reading options that fine-tuning takes from the earlier run."""


def fit(
    data: Any,
    model: str | Model | None = None,
    *,
    labels: Collection[Any] | None = None,
    out: str | PathLike[str] | None = None,
    start: Run | str | PathLike[str] | None = None,
    recipe: str | None = None,
    backend: str | Backend | None = None,
    device: str | None = None,
    seed: int = 0,
    epochs: int | None = None,
    steps: int | None = None,
    patience: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    split: str | None = None,
    folds: int | None = None,
    ensemble: int | None = None,
    loss: Loss | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    report: bool = True,
    progress: bool = True,
    **reading: Any,
) -> Run:
    """Train `model` on `data`, keep the best epoch on validation, and save the run in `out` if given.

    `start` is a run to fine-tune. `settings` changes fields of the model or of `recipes.Training`, and
    `reading` is `target` or any field of `ReadOptions`. A custom `loss` gets regression labels scaled to
    mean 0 and deviation 1.
    """

    def say(*lines: str) -> None:
        if progress:
            print(*lines, sep="\n", file=sys.stderr)

    if start is not None and not isinstance(start, Run):
        start = load_run(start, model if isinstance(model, Model) else None)
    given = {"epochs": epochs, "steps": steps, "patience": patience, "batch_size": batch_size, "lr": lr}
    given |= {"split": split, "folds": folds, "ensemble": ensemble}  # type: ignore[dict-item]
    model, training, explicit = resolve(recipe, model, settings or {}, given, start.model if start else None)
    if not isinstance(seed, Integral) or seed < 0:
        raise IsthmusError(f"seed must be a whole number of at least 0, not {seed!r}")
    if out is not None:
        folder.check_destination(out, overwrite, resume)
    elif resume:
        raise IsthmusError("resume needs out, the folder of the run to continue")

    inherited = {name: getattr(start.options, name) for name in _FEATURE_OPTIONS} if start else {}
    dataset = load_labelled(data, with_changes(ReadOptions(**inherited), reading), labels)
    loss = loss or LOSSES[dataset.targets.task]
    about = {"recipe": recipe, "seed": int(seed), "loss": getattr(loss, "__name__", type(loss).__name__)}
    run, notes = untrained_run(dataset, model, training, explicit, about, start)
    backend = get_backend(backend, device)
    say(*notes)
    session = Session(run, dataset, training, loss, backend)
    if out is None:
        return session.train(progress, None, None)

    with folder.claimed(out, overwrite, resume) as place:
        checkpoints = Checkpoints(place, plan_of(run))
        if not resume:
            checkpoints.path.unlink(missing_ok=True)
        if resumed := checkpoints.load():
            say(f"Resuming after epoch {len(resumed.models[-1].history)}.")
        if resume and not resumed and (finished := _finished(place, run, overwrite)):
            say("The run is already finished.")
            run = finished
        else:
            try:
                run = session.train(progress, checkpoints, resumed)
                folder.write(place, contents_of(run))
            except (IsthmusError, OSError, KeyboardInterrupt) as error:
                if isinstance(error, OSError):
                    error.add_note(f"the run at {out} couldn't be written")
                if checkpoints.path.exists():
                    error.add_note(_checkpoint_note(error, out))
                raise
        if report and not (place / folder.REPORT).exists():
            write_report(place, run, dataset, session)
    return run


def _finished(place: Path, planned: Run, overwrite: bool) -> Run | None:
    """The run in this folder, if it is the planned one. Any other is replaced only with `overwrite`."""
    if not folder.holds_run(place):
        return None
    try:
        found = load_run(place, type(planned.model))
    except IsthmusError as error:
        if overwrite:
            return None
        raise IsthmusError(f"can't resume: {error}") from error
    if overwrite and differences(plan_of(found), plan_of(planned)):
        return None
    require_same_plan(plan_of(found), plan_of(planned), place)
    return found


def _checkpoint_note(error: BaseException, out: str | PathLike[str]) -> str:
    if isinstance(error, IsthmusError):
        return f"the last good checkpoint stays in {out}, and --overwrite starts again"
    return f"the same command with --resume continues from the checkpoint in {out}"
