"""`fit`: from a data set and a model to a run."""

from collections.abc import Mapping
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np

from isthmus.backend import Backend
from isthmus.data import Dataset
from isthmus.data.hashing import graph_hashes
from isthmus.errors import IsthmusError
from isthmus.losses import Loss, training_objective
from isthmus.model import Model
from isthmus.optimizer import Adam
from isthmus.registry import get_backend
from isthmus.training import folder
from isthmus.training.inference import Predictor
from isthmus.training.loop import Job, Loop
from isthmus.training.provenance import describe_backend
from isthmus.training.recipes import SPLIT_SETTINGS, resolve
from isthmus.training.run import Data, Run, as_dataset
from isthmus.training.settings import settings_of
from isthmus.training.splits import split_of
from isthmus.training.task import LOSSES, Task


def fit(
    data: Data,
    model: str | Model | None = None,
    *,
    out: str | PathLike[str] | None = None,
    recipe: str | None = None,
    backend: str | Backend | None = None,
    device: str | None = None,
    seed: int = 0,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    loss: Loss | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Run:
    """Train `model` on `data`, keep the best epoch on validation, and save the run in `out` if given.

    `settings` changes fields of the model or of `recipes.Training`. A custom `loss` gets regression labels
    scaled to mean 0 and deviation 1.
    """
    settings = settings or {}
    options = {"epochs": epochs, "steps": steps, "batch_size": batch_size, "lr": lr}
    model, training = resolve(recipe, model, settings, options)
    if not isinstance(seed, Integral) or seed < 0:
        raise IsthmusError(f"seed must be a whole number of at least 0, not {seed!r}")
    if out is not None:
        folder.check_destination(out, overwrite)

    dataset = as_dataset(data)
    _require_finite(dataset)
    unused = [key for key in SPLIT_SETTINGS if key in settings and key not in settings_of(model)]
    if unused and dataset.splits is not None:
        raise IsthmusError(f"{dataset.name} has an official split, so {', '.join(unused)} can't be set")
    split = split_of(dataset, training)
    training_labels = dataset.labels[split["train"]]
    if np.isnan(training_labels).all():
        raise IsthmusError(f"the training split of {dataset.name} has no labelled graph")
    task, schema = Task.fitted(dataset.targets, training_labels), dataset.schema
    loss = loss or LOSSES[dataset.targets.task]

    backend = get_backend(backend, device)
    trainer = backend.trainer(
        training_objective(model, schema, loss),
        model.init(schema, seed),
        [name for name, param in model.parameters(schema).items() if param.trainable],
        Adam(training.weight_decay),
    )
    job = Job(dataset.encoded(model.encoding()), dataset.labels, split, task, training, seed)
    weights, metrics = Loop(job, backend, trainer, Predictor(backend, model, schema)).run(progress)

    record = {
        "data": {
            "name": dataset.name,
            "fingerprint": dataset.fingerprint,
            "split": "official" if dataset.splits is not None else training.split,
        },
        "training": {
            "recipe": recipe,
            "seed": int(seed),
            "loss": getattr(loss, "__name__", type(loss).__name__),
            **settings_of(training),
        },
        **describe_backend(backend),
    }
    hashes = graph_hashes(dataset.graphs, split["train"])
    run = Run(model, schema, weights, task, dataset.featurizer, metrics, record, split, hashes)
    if out is not None:
        run.save(out, overwrite)
    return run


def _require_finite(dataset: Dataset) -> None:
    """Checked first, or a bad graph in the test split would fail the run only after all its training."""
    graphs = dataset.graphs
    for kind, values, counts in (
        ("node", graphs.node_values, graphs.n_node),
        ("edge", graphs.edge_values, graphs.n_edge),
        ("global", graphs.global_values, np.ones(len(graphs), int)),
    ):
        if values.size and (bad := ~np.isfinite(values).all(1)).any():
            graph = np.searchsorted(counts.cumsum(), bad.argmax(), "right")
            raise IsthmusError(
                f"graph {graph} of {dataset.name}, counting from 0, has a NaN or infinite {kind} feature"
            )
