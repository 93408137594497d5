"""`fit`: from a data set and a model to a run."""

import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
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
from isthmus.training.loop import DivergedError
from isthmus.training.planning import plan_of, untrained_run
from isthmus.training.reading import load_labelled, with_changes
from isthmus.training.recipes import recipe_named, resolve, suited
from isthmus.training.reporting import write_report
from isthmus.training.run import Run
from isthmus.training.salvage import save_last_good
from isthmus.training.saving import contents_of, load_run
from isthmus.training.session import Session
from isthmus.training.sharing import leaders_run, require_same_job
from isthmus.training.task import LOSSES
from isthmus.workers import WorkerLostError, Workers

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
    distributed: bool = False,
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

    With no `model` or `recipe`, the data decides.
    `start` is a run to fine-tune. `settings` changes fields of the model or of `recipes.Training`, and
    `reading` is `target` or any field of `ReadOptions`. A custom `loss` gets regression labels scaled to
    mean 0 and deviation 1. With `distributed`, each process that a launcher has started makes this same
    call, and they share each batch; the first writes the run, and all return it.
    """
    if distributed:  # First, so that from here on a refusal in one process reaches the others.
        backend = get_backend(backend, device, distributed=True)
    workers = backend.workers if isinstance(backend, Backend) else Workers()
    progress = progress and workers.leads

    with workers.watched(), workers.together():
        if start is not None and not isinstance(start, Run):
            start = load_run(start, model if isinstance(model, Model) else None)
        given = {"epochs": epochs, "steps": steps, "patience": patience, "batch_size": batch_size, "lr": lr}
        given |= {"split": split, "folds": folds, "ensemble": ensemble}  # type: ignore[dict-item]
        chosen = None if recipe is None else recipe_named(recipe)
        overrides = model, settings or {}, given, start.model if start else None
        # Before the data, which may be slow to load, unless it is to choose the recipe.
        resolved = resolve(chosen, *overrides) if chosen or model is not None or start else None
        if not isinstance(seed, Integral) or seed < 0:
            raise IsthmusError(f"seed must be a whole number of at least 0, not {seed!r}")
        if out is None and resume:
            raise IsthmusError("resume needs out, the folder of the run to continue")
        if out is not None and workers.leads:
            folder.check_destination(out, overwrite, resume)

        inherited = {name: getattr(start.options, name) for name in _FEATURE_OPTIONS} if start else {}
        dataset = load_labelled(data, with_changes(ReadOptions(**inherited), reading), labels)
        if resolved is None:
            recipe, chosen = suited(dataset)
            resolved = resolve(chosen, *overrides)
        model, training, explicit = resolved
        loss = loss or LOSSES[dataset.targets.task]
        about = {"recipe": recipe, "seed": int(seed), "loss": getattr(loss, "__name__", type(loss).__name__)}
        run, notes = untrained_run(dataset, model, training, explicit, about, start)
        backend = get_backend(backend, device)
        _say(progress, *notes, *[f"Sharing each batch among {workers.count} workers."] * (workers.count > 1))
        session = Session(run, dataset, training, loss, backend)

    with workers.watched(), ExitStack() as claim:
        require_same_job(backend, run, saving=out is not None, resume=resume)
        if out is None:
            return session.train(progress, None, None)
        checkpoints, saved, finished = Checkpoints(Path(out).resolve(), plan_of(run)), None, None
        with workers.together():
            if workers.leads:
                place = claim.enter_context(folder.claimed(out, overwrite, resume))
                if not resume:
                    checkpoints.path.unlink(missing_ok=True)
                if (saved := checkpoints.read()) is None and resume:
                    finished = _finished(place, run, overwrite)
            resumed = None if saved is None else checkpoints.parse(saved)
        # The others need no access to the folder.
        if (saved := workers.broadcast(saved or b"")) and not workers.leads:
            resumed = checkpoints.parse(saved)
        if resumed:
            _say(progress, f"Resuming after epoch {len(resumed.models[-1].history)}.")
        if finished := leaders_run(workers, finished, run):
            _say(progress, "The run is already finished.")
            run = finished
        else:
            with _noting_what_stays(checkpoints, out, run, backend), workers.watched():
                run = session.train(progress, checkpoints if workers.leads else None, resumed)
                with workers.together():
                    if workers.leads:
                        folder.write(place, contents_of(run))
        with workers.together():
            if workers.leads and report and not (place / folder.REPORT).exists():
                write_report(place, run, dataset, session)
    return run


def _say(progress: bool, *lines: str) -> None:
    if progress:
        print(*lines, sep="\n", file=sys.stderr)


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


@contextmanager
def _noting_what_stays(
    checkpoints: Checkpoints, out: str | PathLike[str], planned: Run, backend: Backend
) -> Iterator[None]:
    try:
        yield
    except (IsthmusError, OSError, KeyboardInterrupt) as error:
        if isinstance(error, OSError):
            error.add_note(f"the run at {out} couldn't be written")
        if checkpoints.path.exists():
            if isinstance(error, IsthmusError) and not isinstance(error, WorkerLostError):
                error.add_note(f"the last good checkpoint stays in {out}, and --overwrite starts again")
                if isinstance(error, DivergedError) and backend.workers.leads:
                    place = save_last_good(planned, checkpoints, backend)
                    error.add_note(f"its best epoch is saved as the run {Path(out, place.name)}")
            else:
                error.add_note(f"the same command with --resume continues from the checkpoint in {out}")
        raise
