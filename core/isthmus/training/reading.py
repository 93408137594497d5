"""Reading data for a run: the options to read it with, and whether its features are the run's."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, TypeVar

import numpy as np

from isthmus.data import Chunk, Dataset, ReadOptions, load_dataset
from isthmus.data.records import MissingColumnError, folded, listed
from isthmus.data.selection import tests_column
from isthmus.errors import IsthmusError
from isthmus.schema import FeatureSpec, Schema

FEATURES = ("nodes", "edges", "globals")
_KINDS = ("node", "edge", "global")

Read = TypeVar("Read")


def with_changes(options: ReadOptions, given: Mapping[str, Any]) -> ReadOptions:
    """The options, less any that `given` overrides. `target` is another name for `targets`.

    An empty string clears an option.
    """
    defaults = vars(ReadOptions())
    changes = {"targets" if key == "target" else key: value for key, value in given.items()}
    if unknown := [key for key in changes if key not in defaults]:
        raise IsthmusError(f"unknown option {unknown[0]!r}; those for reading data are {', '.join(defaults)}")
    changes = {key: value for key, value in changes.items() if value is not None and value != defaults[key]}
    cleared = {key: defaults[key] for key, value in changes.items() if value in ("", ("",), [""])}
    return replace(options, **changes | cleared)


def read_as_trained(
    read: Callable[[ReadOptions], Read], stored: ReadOptions, given: Mapping[str, Any]
) -> tuple[Read, tuple[str, ...]]:
    """`read` with a run's options and the `given` ones, and the run's that were skipped for want of a column.

    Targets and features are never skipped, and nor is an option that was given.
    """
    _require_restated(stored, given)
    skipped: list[str] = []
    while True:
        options = with_changes(stored, given)
        try:
            return read(options), tuple(skipped)
        except MissingColumnError as error:
            lacks = error.column
            names = [name for name in ("smiles_column", "relation_column") if getattr(stored, name) == lacks]
            tests = [test for test in stored.where if tests_column(test, lacks)]
            where = tuple(test for test in stored.where if test not in tests)
            cleared: dict[str, Any] = dict.fromkeys(names)
            stored = replace(stored, where=where, **cleared)
            if with_changes(stored, given) == options:
                raise
            skipped += [f"--{name.replace('_', '-')} {lacks!r}" for name in names]
            skipped += [f"--where {test!r}" for test in tests]


def _require_restated(stored: ReadOptions, given: Mapping[str, Any]) -> None:
    """A log and a relation column describe one target. Another may be on either scale."""
    ours, theirs = (set(map(folded, each.targets)) for each in (stored, with_changes(stored, given)))
    for name, nothing in (("log", "none"), ("relation_column", "''")):
        if not theirs <= ours and (value := getattr(stored, name)) and given.get(name) is None:
            flag = f"--{name.replace('_', '-')}"
            raise IsthmusError(
                f"the run read {listed(stored.targets)} with {flag} {value!r}; "
                f"for another target, repeat that option or give {flag} {nothing}"
            )


def load_labelled(data: Any, options: ReadOptions, labels: Collection[Any] | None) -> Dataset:
    """`labels`, if given, has a label or a row of labels for each of a list of graphs."""
    if labels is not None:
        named = isinstance(data, str | PathLike | Dataset) or hasattr(data, "columns")
        if named or not hasattr(data, "__len__"):
            raise IsthmusError(
                "labels goes with a list of graphs or SMILES; for a file or a table, name its target"
            )
        if len(labels) != len(data):
            raise IsthmusError(f"there are {len(data):,} graphs, but {len(labels):,} labels")
        data = list(zip(data, labels.to_numpy() if hasattr(labels, "to_numpy") else labels, strict=True))
    return load_dataset(data, options)


def require_features(dataset: Dataset, featurizer: str, schema: Schema, trained_on: str) -> None:
    """Raise unless the data's features mean what they did in training."""
    if dataset.featurizer != featurizer:
        raise IsthmusError(
            f"the run was trained on {trained_on}, whose features are {featurizer!r}; those of "
            f"{dataset.name} are {dataset.featurizer!r}, and mean something else"
        )
    for name in FEATURES:
        ours, theirs = getattr(schema, name), getattr(dataset.schema, name)
        if _columns(ours) != _columns(theirs):
            raise IsthmusError(
                f"the run expects {name} with {_columns(ours)}, "
                f"but those of {dataset.name} have {_columns(theirs)}"
            )
    for graph, reason in _unseen_categories(dataset, schema).items():
        raise IsthmusError(f"in graph {graph} of {dataset.name}, counting from 0, {reason}")


def without_unseen(chunk: Chunk, featurizer: str, schema: Schema) -> Chunk:
    """The chunk, in which a graph with a category that the run has no weights for is unusable."""
    dataset = chunk.dataset
    if dataset.featurizer != featurizer or not (reasons := _unseen_categories(dataset, schema)):
        return chunk
    errors, kept = list(chunk.errors), np.setdiff1d(np.arange(len(dataset)), list(reasons))
    for graph, reason in reasons.items():
        errors[chunk.usable[graph]] = reason
    rest = replace(dataset, graphs=dataset.graphs.select(kept), labels=dataset.labels[kept])
    return chunk._replace(dataset=rest, usable=chunk.usable[kept], errors=errors)


def _columns(spec: FeatureSpec) -> str:
    return f"{len(spec.vocabulary)} categorical and {spec.width} continuous features"


def _unseen_categories(dataset: Dataset, schema: Schema) -> dict[int, str]:
    reasons = {}
    for kind in _KINDS:
        limits, declared = (getattr(each, f"{kind}s").vocabulary for each in (schema, dataset.schema))
        if len(declared) != len(limits) or not np.greater(declared, limits).any():
            continue
        categories = getattr(dataset.graphs, f"{kind}_categories")
        rows, columns = np.nonzero(categories >= limits)
        owners, firsts = np.unique(_owners(dataset, kind, rows), return_index=True)
        for graph, row, column in zip(owners.tolist(), rows[firsts], columns[firsts], strict=True):
            found, last = categories[row, column], limits[column] - 1
            reasons[graph] = f"{kind} column {column} has the category {found}, but the run's end at {last}"
    return reasons


def require_finite(dataset: Dataset) -> None:
    """Checked first, or a bad graph in the test split would fail the run only after all its training."""
    for kind in _KINDS:
        values = getattr(dataset.graphs, f"{kind}_values")
        if values.size and (bad := ~np.isfinite(values).all(1)).any():
            graph = _owners(dataset, kind, bad.argmax())
            raise IsthmusError(
                f"graph {graph} of {dataset.name}, counting from 0, has a NaN or infinite {kind} feature"
            )


def _owners(dataset: Dataset, kind: str, rows: Any) -> Any:
    """The graph of each of these rows."""
    if kind == "global":
        return rows
    return np.searchsorted(getattr(dataset.graphs, f"n_{kind}").cumsum(), rows, "right")
