"""One or more trained models, with all that they need to predict and to be scored."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from isthmus.backend import Backend
from isthmus.data import Chunk, Dataset, GraphStore, ReadOptions, Targets, stream_dataset
from isthmus.data.hashing import graph_hashes
from isthmus.data.shards import WHOLE, Shard
from isthmus.errors import IsthmusError
from isthmus.graph import BatchSize
from isthmus.model import Model
from isthmus.parameters import Weights
from isthmus.registry import get_backend
from isthmus.schema import Schema
from isthmus.training import table
from isthmus.training.evaluation import Evaluation, matching_labels
from isthmus.training.inference import Predictor
from isthmus.training.reading import load_labelled, read_as_trained, require_features, without_unseen
from isthmus.training.splits import Split
from isthmus.training.task import Task

_PROGRESS = "{percentage:3.0f}%|{bar}| [{elapsed}<{remaining}{postfix}]"


class Member(NamedTuple):
    """One trained model. Its labels are scaled by its own fold's training data."""

    weights: Weights
    task: Task
    fold: int
    seed: int


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Keywords named `reading` override the reading options that the run was trained with."""

    model: Model
    schema: Schema
    featurizer: str
    options: ReadOptions
    members: tuple[Member, ...]
    folds: tuple[Split, ...]  # Just one without cross-validation.
    training_hashes: np.ndarray  # Of every graph that a member, or a run that it started from, trained on.
    record: dict[str, Any]  # How it was made: `data`, `training`, `start`, `backend` and `versions`.
    metrics: dict[str, Any]
    unusable_csv: bytes
    _predictors: dict[tuple[Any, bool], Predictor] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"<Run of {self.model} on {self.record['data']['name']}>"

    @property
    def targets(self) -> Targets:
        return self.members[0].task.targets

    @property
    def weights(self) -> Weights:
        if len(self.members) > 1:
            raise IsthmusError(f"the run has {len(self.members)} models; their weights are in run.members")
        return self.members[0].weights

    @property
    def split(self) -> Split:
        if len(self.folds) > 1:
            raise IsthmusError(f"the run has {len(self.folds)} splits, which are in run.folds")
        return self.folds[0]

    def predict(self, data: Any, backend: str | Backend | None = None, **options: Any) -> np.ndarray:
        """`[records, outputs]`: each binary task's or class's probability, or values in the labels' units.

        An ensemble gives its mean. A record with no prediction has a row of NaN. `stream` has the options.
        """
        return self.predict_each(data, backend, **options).mean(0)

    def predict_each(self, data: Any, backend: str | Backend | None = None, **options: Any) -> np.ndarray:
        """`[members, records, outputs]`: the predictions of each model of an ensemble."""
        return np.concatenate(list(self.stream(data, backend, **options)), 1)

    def embed(self, data: Any, backend: str | Backend | None = None, **options: Any) -> np.ndarray:
        """`[records, width]`: a vector for each graph. Those of an ensemble's models lie side by side."""
        return np.vstack(
            [np.hstack(list(each)) for each in self.stream(data, backend, embed=True, **options)]
        )

    def stream(
        self,
        data: Any,
        backend: str | Backend | None = None,
        *,
        out: str | PathLike[str] | None = None,
        shard: str | tuple[int, int] | None = None,
        overwrite: bool = False,
        embed: bool = False,
        progress: bool = False,
        **reading: Any,
    ) -> Iterator[np.ndarray]:
        """`[members, records, columns]` for one chunk of the input after another, in bounded memory.

        With `out`, the results are also written as a CSV file, which appears when the stream ends.
        `shard=(i, n)` takes part `i`, counted from 0, of `n`; their files, end to end, are the whole's file.
        """
        part = WHOLE if shard is None else Shard.parse(shard)
        if out is not None:
            table.check_destination(out, data)

        def begin(options: ReadOptions) -> tuple[Chunk, Iterator[Chunk]]:
            chunks = stream_dataset(data, options, part)
            return next(chunks), chunks

        (first, rest), _ = read_as_trained(begin, self.options.for_prediction(), reading)
        chunks = (without_unseen(each, self.featurizer, self.schema) for each in chain(iter([first]), rest))
        del first  # Its memory is free once it has been predicted.
        with ExitStack() as stack:
            append = (
                None if out is None else stack.enter_context(table.writing(out, not part.index, overwrite))
            )
            disable, records = None if progress else True, 0
            bar = stack.enter_context(tqdm(total=1, bar_format=_PROGRESS, leave=False, disable=disable))
            for chunk in chunks:
                found = self._results(chunk.dataset, self._predictor(backend, embed), embed)
                each = np.full((len(found), len(chunk.errors), found.shape[2]), np.nan)
                each[:, chunk.usable] = found
                failed = ~np.isfinite(each).all((0, 2))
                each[:, failed] = np.nan
                if append:
                    errors = [
                        reason or ("the model's output is NaN or infinite" if missing else "")
                        for reason, missing in zip(chunk.errors, failed, strict=True)
                    ]
                    ours = (
                        table.embedding_columns(np.hstack(list(each)))
                        if embed
                        else table.prediction_columns(self.targets, each)
                    )
                    append(chunk.columns, [*ours, *table.error_column(errors)])
                records += len(failed)
                bar.set_postfix_str(f"{records:,} rows", refresh=False)
                bar.update(min(chunk.progress or 0, 1) - bar.n)
                yield each

    def evaluate(
        self,
        data: Any,
        backend: str | Backend | None = None,
        *,
        labels: Collection[Any] | None = None,
        **reading: Any,
    ) -> Evaluation:
        """Score what was held out of the run's own data, or the whole of any other data."""
        dataset, skipped = read_as_trained(
            lambda how: self._labelled(data, how, labels), self.options, reading
        )
        self.require_features(dataset)
        truth, predictor = matching_labels(dataset, self.targets), self._predictor(backend)
        graphs, overlap = dataset.inputs(self.model), None
        if dataset.fingerprint == self.record["data"]["fingerprint"]:
            split: Any = "test" if len(self.folds) == 1 else "folds"
            indices, predictions = self.held_out(graphs, "test", predictor)
            sizes = self.fold_sizes("test")
            if not len(indices):
                raise IsthmusError(f"the run kept no test split of {dataset.name}; evaluate it on other data")
        else:
            split, indices = "all", np.flatnonzero(~np.isnan(truth.values).all(1))
            if not len(indices):
                raise IsthmusError(f"{dataset.name} has no labelled graph")
            predictions = _predictions(self.members, predictor, graphs, indices).mean(0)
            overlap, sizes = self.overlap(dataset, indices), [len(indices)]
        metric, value, left_out, bounds = truth.score(self.targets, indices, predictions, sizes)
        counts = len(indices), overlap
        return Evaluation(
            metric,
            value,
            split,
            *counts,
            tuple(left_out),
            truth.columns,
            bounds,
            len(dataset.unusable),
            skipped,
            dataset.notes if split == "all" else (),
        )

    def held_out(
        self, graphs: GraphStore, part: str, predictor: Predictor, buckets: Sequence[BatchSize] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """This part of each fold of the run's own graphs, and the predictions of that fold's models alone."""
        predictions = [np.zeros((0, self.schema.outputs))]
        for number, fold in enumerate(self.folds):
            if len(fold[part]):
                members = [member for member in self.members if member.fold == number]
                predictions.append(_predictions(members, predictor, graphs, fold[part], buckets).mean(0))
        return np.concatenate([fold[part] for fold in self.folds]), np.concatenate(predictions)

    def fold_sizes(self, part: str) -> list[int]:
        """How many of the rows of `held_out` each fold has."""
        return [len(fold[part]) for fold in self.folds]

    def overlap(self, dataset: Dataset, indices: np.ndarray) -> int:
        """How many of these graphs the run was trained on."""
        return int(np.isin(graph_hashes(dataset.graphs, indices), self.training_hashes).sum())

    def require_features(self, dataset: Dataset) -> None:
        require_features(dataset, self.featurizer, self.schema, self.record["data"]["name"])

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        from isthmus.training.saving import save_run

        save_run(self, path, overwrite)

    def _labelled(self, data: Any, options: ReadOptions, labels: Collection[Any] | None) -> Dataset:
        try:
            return load_labelled(data, options, labels)
        except IsthmusError:
            if options.split_column is None:
                raise
            # Only the run's own data need have its split column.
            return load_labelled(data, replace(options, split_column=None), labels)

    def _predictor(self, choice: str | Backend | None, embed: bool = False) -> Predictor:
        backend = get_backend(choice)
        key = choice if isinstance(choice, Backend) else backend.name, embed
        if key not in self._predictors:
            self._predictors[key] = Predictor(backend, self.model, self.schema, embed)
        return self._predictors[key]

    def _results(self, dataset: Dataset, predictor: Predictor, embed: bool) -> np.ndarray:
        """`[members, graphs, columns]` for a chunk."""
        if count := len(dataset):
            self.require_features(dataset)
        else:  # A stand-in tells how many columns there are.
            dataset = replace(dataset, graphs=_one_node(self.schema), featurizer=self.featurizer)
        graphs = dataset.inputs(self.model, cache=False)  # A long stream would fill the cache.
        indices = np.arange(len(graphs))
        if embed:
            return np.stack(
                [predictor.outputs(each.weights, graphs, indices)[:count] for each in self.members]
            )
        return _predictions(self.members, predictor, graphs, indices)[:, :count]


def _predictions(
    members: Sequence[Member],
    predictor: Predictor,
    graphs: GraphStore,
    indices: np.ndarray,
    buckets: Sequence[BatchSize] | None = None,
) -> np.ndarray:
    return np.stack(
        [m.task.predictions(predictor.outputs(m.weights, graphs, indices, buckets)) for m in members]
    )


def _one_node(schema: Schema) -> GraphStore:
    features = {"senders": np.zeros(0, int), "receivers": np.zeros(0, int)}
    for kind, spec, rows in (
        ("node", schema.nodes, 1),
        ("edge", schema.edges, 0),
        ("global", schema.globals, 1),
    ):
        features[f"{kind}_categories"] = np.zeros((rows, len(spec.vocabulary)), int)
        features[f"{kind}_values"] = np.zeros((rows, spec.width))
    return GraphStore.from_arrays(np.ones(1), np.zeros(1), **features)
