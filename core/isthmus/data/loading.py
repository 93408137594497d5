"""The two ways in for any data: whole, for training, or in chunks, for prediction."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from isthmus.data.assembly import Chunk, assemble, make_chunk
from isthmus.data.conversion import convert_blocks
from isthmus.data.dataset import Dataset
from isthmus.data.folders import load_folder
from isthmus.data.formats import holds_records, open_records
from isthmus.data.memory import from_memory, molecule_records
from isthmus.data.options import ReadOptions
from isthmus.data.records import Converted, Records
from isthmus.errors import IsthmusError


def load_dataset(data: Any, options: ReadOptions | None = None) -> Dataset:
    """A data set from a name, a path or graphs in memory. docs/data.md and docs/molecules.md list them."""
    options = options or ReadOptions()
    source = _open(data, options)
    if not isinstance(source, Dataset):
        with source as records:
            return assemble(records, options)
    if not _asks_for_more(source, options):
        return source
    made = {name: getattr(source.options, name) for name in ("standardize", "featurizer", "attributes")}
    options = replace(options, **{name: value for name, value in made.items() if value})
    dataset = assemble(_records_of(source, options), options)
    kept = dataset.rows - 1
    splits = dataset.splits
    if splits is None and source.splits is not None:
        splits = {part: np.flatnonzero(np.isin(kept, indices)) for part, indices in source.splits.items()}
    same_task = dataset.targets.task == source.targets.task
    return replace(
        dataset,
        targets=replace(dataset.targets, metric=source.targets.metric) if same_task else dataset.targets,
        splits=splits,
        groups=dataset.groups if source.groups is None else source.groups[kept],
        records=source.rows[kept],
    )


def stream_dataset(data: Any, options: ReadOptions | None = None) -> Iterator[Chunk]:
    """Every record in order, whatever the filters say. A file takes bounded memory and isn't cached."""
    options = (options or ReadOptions()).for_prediction()
    source = _open(data, options)
    if isinstance(source, Dataset):
        if not _asks_for_more(replace(source, options=source.options.for_prediction()), options):
            yield Chunk(source, np.arange(len(source)), source.columns(), [""] * len(source), 1.0)
            return
        source = nullcontext(_records_of(source, options))
    with source as records:
        block = None
        for block, converted in convert_blocks(records, options.standardize):
            yield make_chunk(records, block, converted, options)
        if block is None:
            raise IsthmusError("there are no records")


def _open(data: Any, options: ReadOptions) -> Dataset | AbstractContextManager[Records]:
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | os.PathLike):
        path = Path(os.path.expanduser(data))
        return open_records(path, options) if holds_records(path) else load_folder(data)
    records = molecule_records(data, options)
    return nullcontext(records) if records else from_memory(data, options)


def _asks_for_more(dataset: Dataset, options: ReadOptions) -> bool:
    """Whether the options would give other graphs, rows or labels than the data set has."""
    has = replace(dataset.options, targets=dataset.targets.names, task=dataset.targets.task)
    changing = ("targets", "task", "relation_column", "where", "log", "threshold", "split_column")
    return any(
        getattr(options, name) not in (getattr(has, name), getattr(ReadOptions, name))
        for name in (*changing, "standardize", "features", "scaling")
    )


def _records_of(dataset: Dataset, options: ReadOptions) -> Records:
    """A data set as records, so that the options for files apply to it too."""
    columns, targets = dataset.columns(), dataset.targets
    for name, labels in zip(targets.names, dataset.labels.T, strict=True):
        if name not in map(str.strip, columns):
            columns[name] = [targets.spell(label) for label in labels]
    header, rows = list(columns), zip(*columns.values(), strict=True)
    others = tuple(name for name in header if name.strip() not in targets.names)
    smiles = dataset.smiles()
    if options.standardize or dataset.options.features:  # The graphs have to be made again.
        if smiles is None:
            raise IsthmusError(f"{dataset.name} has no SMILES from which to make other graphs")
        return Records(dataset.name, header, zip(smiles, rows, strict=True), others)

    def convert(indices: Any) -> Converted:
        chosen = smiles and [smiles[index] for index in indices]
        return Converted(dataset.graphs.select(np.array(indices)), [""] * len(indices), chosen)

    return Records(dataset.name, header, enumerate(rows), others, False, convert, dataset.featurizer)
