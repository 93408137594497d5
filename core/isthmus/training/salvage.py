"""The last good checkpoint of a run that failed, as a run of its own."""

from dataclasses import replace
from pathlib import Path

from isthmus.backend import Backend
from isthmus.training.checkpoint import Checkpoints
from isthmus.training.folder import LAST_GOOD
from isthmus.training.provenance import describe_backend
from isthmus.training.run import Run


def save_last_good(planned: Run, checkpoints: Checkpoints, backend: Backend) -> Path:
    """Save the best epoch of each model that was begun, beside the checkpoint, and return the folder."""
    begun = checkpoints.parse(checkpoints.path.read_bytes()).models
    members = tuple(
        member._replace(weights=model.best_weights)
        for member, model in zip(planned.members, begun, strict=False)
    )
    history, best_epoch, _ = begun[0]
    metrics = {
        "metric": planned.targets.metric,
        "valid": history[best_epoch - 1]["valid"] if len(begun) == 1 else None,
        "test": None,
        "best_epoch": best_epoch,
        "epochs": history,
    }
    record, folds = planned.record | describe_backend(backend), planned.folds[: members[-1].fold + 1]
    place = checkpoints.path.with_name(LAST_GOOD)
    replace(planned, members=members, folds=folds, metrics=metrics, record=record).save(place, overwrite=True)
    return place
