"""A `Run` as the contents of a run folder, and back."""

from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from typing import Any

import numpy as np

from isthmus.data import ReadOptions
from isthmus.data.dataset import SPLITS, Targets
from isthmus.errors import IsthmusError
from isthmus.model import Model
from isthmus.parameters import check_weights
from isthmus.registry import model_class
from isthmus.schema import FeatureSpec, Schema
from isthmus.training import folder
from isthmus.training.checkpoint import group, grouped
from isthmus.training.provenance import registered_name
from isthmus.training.reading import FEATURES
from isthmus.training.run import Member, Run
from isthmus.training.settings import frozen, settings_of
from isthmus.training.task import Task

_RECORD = ("data", "training", "start", "backend", "versions")


def contents_of(run: Run) -> folder.Contents:
    description = {
        "model": {
            "name": registered_name(run.model),
            "class": type(run.model).__name__,
            "settings": settings_of(run.model),
        },
        "schema": asdict(run.schema),
        "featurizer": run.featurizer,
        "reading": asdict(run.options),
        "targets": asdict(run.targets),
        "members": [
            {"fold": fold, "seed": seed, "mean": task.mean, "deviation": task.deviation}
            for _, task, fold, seed in run.members
        ],
        **run.record,
    }
    weights = _joined([member.weights for member in run.members])
    split = _joined(run.folds) | {"train_hashes": run.training_hashes}
    return folder.Contents(description, run.metrics, weights, split, run.unusable_csv)


def save_run(run: Run, path: str | PathLike[str], overwrite: bool) -> None:
    with folder.claimed(path, overwrite) as place:
        folder.write(place, contents_of(run))


def load_run(path: str | PathLike[str], model: Model | type[Model] | None = None) -> Run:
    """Open a run. A model that was defined in a script must be given, as a run never names code to import."""
    description, metrics, weights, split, unusable = folder.read(path)
    model, saved = _restore_model(description["model"], model), frozen(description)
    features = (FeatureSpec(saved["schema"][n]["vocabulary"], saved["schema"][n]["width"]) for n in FEATURES)
    schema = Schema(**dict(zip(FEATURES, features, strict=True)), outputs=saved["schema"]["outputs"])
    options = ReadOptions(
        **{key: saved["reading"].get(key, unset) for key, unset in vars(ReadOptions()).items()}
    )
    targets = Targets(**{key: saved["targets"][key] for key in ("task", "names", "classes", "metric")})
    members = tuple(
        Member(its_weights, Task(targets, each["mean"], each["deviation"]), each["fold"], each["seed"])
        for each, its_weights in zip(saved["members"], _parted(weights, len(saved["members"])), strict=True)
    )
    for member in members:
        check_weights(model.parameters(schema), member.weights)
    folds = tuple({part: fold[part] for part in SPLITS} for fold in _parted(split, members[-1].fold + 1))
    record = {key: description[key] for key in _RECORD}
    hashes = split["train_hashes"]
    return Run(model, schema, saved["featurizer"], options, members, folds, hashes, record, metrics, unusable)


def _joined(sets: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """A lone set keeps its plain names, so that other tools can read a single model's weights."""
    return sets[0] if len(sets) == 1 else grouped({str(index): each for index, each in enumerate(sets)})


def _parted(arrays: dict[str, np.ndarray], count: int) -> list[dict[str, np.ndarray]]:
    return [arrays] if count == 1 else [group(arrays, str(index)) for index in range(count)]


def _restore_model(saved: dict[str, Any], given: Model | type[Model] | None) -> Model:
    settings = frozen(saved["settings"])
    if given is None and saved["name"] is None:
        raise IsthmusError(
            f"the run's model, {saved['class']}, was defined in a script; "
            f"open it from Python with isthmus.load_run(path, model={saved['class']})"
        )
    kind = type(given) if isinstance(given, Model) else given or model_class(saved["name"])
    try:
        model = kind(**settings)
    except TypeError as error:
        raise IsthmusError(f"the run's settings don't fit the model: {error}") from error
    if isinstance(given, Model) and settings_of(given) != settings_of(model):
        raise IsthmusError(f"the run was trained as {model}, not as {given}")
    return given if isinstance(given, Model) else model
