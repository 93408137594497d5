"""A run before its training: the split, and each model's scaling and first weights."""

from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from isthmus.data import Dataset
from isthmus.data.cache import digest
from isthmus.data.hashing import graph_hashes
from isthmus.data.records import listed
from isthmus.errors import IsthmusError
from isthmus.model import Model
from isthmus.training.provenance import registered_name
from isthmus.training.reading import require_finite
from isthmus.training.recipes import Training
from isthmus.training.run import Member, Run
from isthmus.training.settings import settings_of
from isthmus.training.splits import splits_of
from isthmus.training.table import unusable_csv
from isthmus.training.task import Task


def untrained_run(
    dataset: Dataset,
    model: Model,
    training: Training,
    explicit: Collection[str],
    about: dict[str, Any],
    start: Run | None,
) -> tuple[Run, list[str]]:
    """The run, and what to tell the user about it. `about` has its `recipe`, `seed` and `loss`."""
    require_finite(dataset)
    if np.isnan(dataset.labels).all():
        columns = "" if dataset.targets.names else listed(list(dataset.columns()), 60)
        hint = columns and f"; name a column of labels with --target, out of {columns}"
        raise IsthmusError(f"{dataset.name} has no labelled graph{hint}")
    kind, folds, notes = splits_of(dataset, training, explicit)
    members: list[Member] = []
    for number, fold in enumerate(folds):
        if np.isnan(labels := dataset.labels[fold["train"]]).all():
            raise IsthmusError(f"the training split of {dataset.name} has no labelled graph")
        if training.patience and not len(fold["valid"]):
            raise IsthmusError(f"patience needs validation data, and the split of {dataset.name} has none")
        task, first = Task.fitted(dataset.targets, labels), about["seed"] + len(members)
        seeds = range(first, first + training.ensemble)
        members += [Member(model.init(dataset.schema, seed), task, number, seed) for seed in seeds]

    record = {
        "data": {
            "name": dataset.name,
            "fingerprint": dataset.fingerprint,
            "split": kind,
            "unusable": len(dataset.unusable),
        },
        "training": about | settings_of(training),
        "start": None,
    }
    hashes = np.unique(graph_hashes(dataset.graphs, np.unique(np.hstack([fold["train"] for fold in folds]))))
    meaning = model, dataset.schema, dataset.featurizer, dataset.options
    run = Run(*meaning, tuple(members), tuple(folds), hashes, record, {}, unusable_csv(dataset.unusable))
    run = run if start is None else _started_from(start, run, dataset)
    return run, [*dataset.notes, *notes, *_notes(run, start)]


def plan_of(run: Run) -> dict[str, Any]:
    """Everything that decides a run's result, apart from the backend's rounding. Hashes have long names."""
    settings = {f"model.{key}": value for key, value in settings_of(run.model).items()}
    return {
        "model": type(run.model).__name__,
        **settings,
        **{key: value for key, value in run.record["training"].items() if key != "recipe"},
        **asdict(run.options),
        "targets": run.targets.names,
        "the data": run.record["data"]["fingerprint"],
        "the split": digest(*(indices for fold in run.folds for indices in fold.values())),
        "the run to start from": run.record["start"] and run.record["start"]["weights"],
    }


def _started_from(start: Run, run: Run, dataset: Dataset) -> Run:
    """The run with `start`'s weights. For other targets, the output layer starts afresh."""
    start.require_features(dataset)
    schema = replace(start.schema, outputs=run.schema.outputs)
    before, now = ((each.targets, each.options.log, each.options.threshold) for each in (start, run))
    fresh = [] if before == now else run.model.output_parameters(schema)
    members = []
    for index, member in enumerate(run.members):
        earlier, drawn = start.members[index % len(start.members)], run.model.init(schema, member.seed)
        weights = earlier.weights | {name: drawn[name] for name in fresh}
        members.append(member._replace(weights=weights))
    tested = np.hstack([fold["test"] for fold in run.folds])
    origin = {
        "data": start.record["data"]["name"],
        "weights": digest(*(m.weights[name] for m in start.members for name in sorted(m.weights))),
        "same_targets": not fresh,
        "test_overlap": start.overlap(dataset, tested),
    }
    hashes = np.union1d(run.training_hashes, start.training_hashes)
    record = run.record | {"start": origin}
    return replace(run, schema=schema, members=tuple(members), training_hashes=hashes, record=record)


def overlap_note(run: Run) -> str:
    overlap, tested = run.record["start"]["test_overlap"], sum(len(fold["test"]) for fold in run.folds)
    warning = ", so the test score is optimistic" if overlap else ""
    return f"The earlier run trained on {overlap:,} of the {tested:,} test graphs{warning}."


def _notes(run: Run, start: Run | None) -> list[str]:
    kind, notes = run.record["data"]["split"], []
    if len(run.folds) > 1:
        tested = sum(len(fold["test"]) for fold in run.folds)
        notes.append(f"Split: {kind}, {len(run.folds)} folds of {tested:,} graphs in all.")
    else:
        notes.append(f"Split: {kind}; {', '.join(f'{len(g):,} {part}' for part, g in run.split.items())}.")
    if recipe := run.record["training"]["recipe"]:
        notes.append(
            f"Recipe: {recipe}, with the model {registered_name(run.model) or type(run.model).__name__}."
        )
    if start is not None:
        origin = run.record["start"]
        layer = "keeping its output layer" if origin["same_targets"] else "with a new output layer"
        used = f"{len(run.members)} of the {len(start.members)} models of " * (
            len(start.members) > len(run.members)
        )
        notes += [f"Starting from {used}the run on {origin['data']}, {layer}.", overlap_note(run)]
    return notes
