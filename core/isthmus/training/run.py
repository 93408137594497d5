"""A trained model, with all that it needs to predict and to be scored."""

from dataclasses import asdict, dataclass, field
from os import PathLike
from typing import Any, TypeAlias

import numpy as np

from isthmus.backend import Backend
from isthmus.data import load_dataset
from isthmus.data.dataset import SPLITS, Dataset, Targets
from isthmus.data.hashing import graph_hashes
from isthmus.errors import IsthmusError
from isthmus.model import Model
from isthmus.parameters import Weights, check_weights
from isthmus.registry import get_backend, model_class
from isthmus.schema import FeatureSpec, Schema
from isthmus.training import folder, table
from isthmus.training.evaluation import Evaluation, matching_labels
from isthmus.training.inference import Predictor
from isthmus.training.provenance import registered_name
from isthmus.training.settings import frozen, settings_of
from isthmus.training.task import Task

Data: TypeAlias = Dataset | str | PathLike[str]
"""A data set, or its name or path."""

_FEATURES = ("nodes", "edges", "globals")


def as_dataset(data: Data) -> Dataset:
    if not isinstance(data, Dataset | str | PathLike):
        raise IsthmusError(
            f"expected a name, a path or a Dataset, not {type(data).__name__}; see Dataset.from_graphs"
        )
    return data if isinstance(data, Dataset) else load_dataset(data)


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    model: Model
    schema: Schema
    weights: Weights
    task: Task
    featurizer: str
    metrics: dict[str, Any]
    record: dict[str, Any]  # How it was made: `data`, `training`, `backend` and `versions`.
    split: dict[str, np.ndarray]
    training_hashes: np.ndarray
    _predictors: dict[str | Backend, Predictor] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"<Run of {self.model} on {self.record['data']['name']}>"

    def predict(
        self, data: Data, backend: str | Backend | None = None, *, out: str | PathLike[str] | None = None
    ) -> np.ndarray:
        """`[graphs, outputs]`: each binary task's or class's probability, or values in the labels' units.

        A graph with no prediction has a row of NaN. With `out`, the predictions are also written as CSV.
        """
        if out is not None:
            table.check_destination(out, source=None if isinstance(data, Dataset) else data)
        dataset = self._accept(data)
        predictions = self.task.predictions(self._outputs(dataset, np.arange(len(dataset.graphs)), backend))
        if out is not None:
            table.write_predictions(out, dataset.columns(), self.task.targets, predictions)
        return predictions

    def evaluate(self, data: Data, backend: str | Backend | None = None) -> Evaluation:
        """Score the saved test split of the run's own data, or the whole of any other data."""
        dataset = self._accept(data)
        labels, columns = matching_labels(dataset, self.task.targets)
        own = dataset.fingerprint == self.record["data"]["fingerprint"]
        indices = self.split["test"] if own else np.arange(len(labels))
        if not len(indices):
            raise IsthmusError(f"the run kept no test split of {dataset.name}; evaluate it on other data")
        metric, value, left_out = self.task.score(self._outputs(dataset, indices, backend), labels[indices])
        seen = (
            None if own else int(np.isin(graph_hashes(dataset.graphs, indices), self.training_hashes).sum())
        )
        split: Any = "test" if own else "all"
        return Evaluation(metric, value, split, len(indices), seen, tuple(left_out), columns)

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        description = {
            "model": {
                "name": registered_name(self.model),
                "class": type(self.model).__name__,
                "settings": settings_of(self.model),
            },
            "schema": asdict(self.schema),
            "featurizer": self.featurizer,
            "targets": asdict(self.task.targets),
            "scaling": {"mean": self.task.mean, "deviation": self.task.deviation},
            **self.record,
        }
        split = self.split | {"train_hashes": self.training_hashes}
        folder.write(path, folder.Contents(description, self.metrics, self.weights, split), overwrite)

    def _accept(self, data: Data) -> Dataset:
        """The data set, if its features mean what they did in training."""
        dataset, trained_on = as_dataset(data), self.record["data"]["name"]
        if dataset.featurizer != self.featurizer:
            raise IsthmusError(
                f"the run was trained on {trained_on}, whose features are {self.featurizer!r}; those of "
                f"{dataset.name} are {dataset.featurizer!r}, and mean something else"
            )
        for name in _FEATURES:
            ours, theirs = getattr(self.schema, name), getattr(dataset.schema, name)
            same_columns = (ours.width, len(ours.vocabulary)) == (theirs.width, len(theirs.vocabulary))
            if not same_columns or np.greater(theirs.vocabulary, ours.vocabulary).any():
                raise IsthmusError(f"the run expects {name} with {ours}, but {dataset.name} has {theirs}")
        return dataset

    def _outputs(self, dataset: Dataset, indices: np.ndarray, choice: str | Backend | None) -> np.ndarray:
        backend = get_backend(choice)
        key = choice if isinstance(choice, Backend) else backend.name
        if key not in self._predictors:
            self._predictors[key] = Predictor(backend, self.model, self.schema)
        return self._predictors[key].outputs(self.weights, dataset.encoded(self.model.encoding()), indices)


def load_run(path: str | PathLike[str], model: Model | type[Model] | None = None) -> Run:
    """Open a run. A model that was defined in a script must be given, as a run never names code to import."""
    description, metrics, weights, split = folder.read(path)
    model = _restore_model(description["model"], model)
    saved = frozen(description)
    features = (FeatureSpec(saved["schema"][n]["vocabulary"], saved["schema"][n]["width"]) for n in _FEATURES)
    schema = Schema(**dict(zip(_FEATURES, features, strict=True)), outputs=saved["schema"]["outputs"])
    check_weights(model.parameters(schema), weights)
    targets = Targets(**{key: saved["targets"][key] for key in ("task", "names", "classes", "metric")})
    task = Task(targets, saved["scaling"]["mean"], saved["scaling"]["deviation"])
    record = {key: description[key] for key in ("data", "training", "backend", "versions")}
    parts = {part: split[part] for part in SPLITS}
    return Run(
        model, schema, weights, task, saved["featurizer"], metrics, record, parts, split["train_hashes"]
    )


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
