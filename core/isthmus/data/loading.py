"""The two ways in for any data: whole, for training, or in chunks, for prediction."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import islice
from operator import length_hint
from pathlib import Path
from typing import Any

import numpy as np

from isthmus.data import conversion
from isthmus.data.assembly import Chunk, assemble, make_chunk
from isthmus.data.conversion import convert_blocks, read_block
from isthmus.data.dataset import Dataset
from isthmus.data.folders import load_folder
from isthmus.data.formats import holds_records, open_records
from isthmus.data.memory import from_memory, molecule_records
from isthmus.data.molecules import featurize
from isthmus.data.options import ReadOptions
from isthmus.data.records import Converted, Records
from isthmus.data.shards import WHOLE, Shard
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
    measured = options.log or options.threshold is not None or options.relation_column
    if options.targets in ((), source.targets.names) and source.targets.names and not measured:
        options = replace(options, task=options.task or source.targets.task)  # Numbered classes stay classes.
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


def stream_dataset(data: Any, options: ReadOptions | None = None, shard: Shard = WHOLE) -> Iterator[Chunk]:
    """Every record in order, whatever the filters say. A file takes bounded memory and isn't cached.

    A `shard` gives some of the whole's chunks and makes no other graphs. With no records, it gives one
    empty chunk.
    """
    options = (options or ReadOptions()).for_prediction()
    source = _open(data, options)
    if isinstance(source, Dataset):
        if not _asks_for_more(replace(source, options=source.options.for_prediction()), options):
            yield from _chunks_of(source, shard.records(len(source)))
            return
        source = nullcontext(_records_of(source, options))
    with source as opened:
        records = opened if shard == WHOLE else _shard_of(opened, data, options, shard)
        chunk = None
        for block, converted in convert_blocks(records, options.standardize):
            yield (chunk := make_chunk(records, block, converted, options))
        if chunk is None:
            if not shard.index:
                raise IsthmusError("there are no records")
            yield make_chunk(records, read_block(records), (records.convert or featurize)([]), options)


def _chunks_of(dataset: Dataset, own: range) -> Iterator[Chunk]:
    columns, size = dataset.columns(), conversion.CHUNK_RECORDS
    for start in own[::size] or [own.start]:
        stop = min(start + size, own.stop)
        graphs, labels = dataset.graphs.select(np.arange(start, stop)), dataset.labels[start:stop]
        part = Dataset(dataset.name, graphs, dataset.schema, labels, dataset.targets, dataset.featurizer)
        cells = {name: column[start:stop] for name, column in columns.items()}
        progress = (stop - own.start) / max(len(own), 1)
        yield Chunk(part, np.arange(len(part)), cells, [""] * len(part), progress)


def _shard_of(records: Records, data: Any, options: ReadOptions, shard: Shard) -> Records:
    """Only the shard's rows. Counting all the rows takes a pass of its own, which makes no graphs."""
    if path := _file_of(data):
        with open_records(path, options) as again:
            rows, total = records.rows, sum(1 for _ in again.rows)
    else:
        held = list(records.rows)
        rows, total = iter(held), len(held)
    own = shard.records(total)
    places = iter(own)  # What is left of it tells the progress.
    numbered = zip(places, islice(rows, own.start, None), strict=False)
    return replace(
        records,
        rows=(row for _, row in numbered),
        progress=lambda: 1 - length_hint(places) / max(len(own), 1),
    )


def _file_of(data: Any) -> Path | None:
    """The file of records that `data` names, if it names one."""
    named = isinstance(data, str | os.PathLike)
    return path if named and holds_records(path := Path(os.path.expanduser(data))) else None


def _open(data: Any, options: ReadOptions) -> Dataset | AbstractContextManager[Records]:
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | os.PathLike):
        return open_records(path, options) if (path := _file_of(data)) else load_folder(data)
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
        return Converted(dataset.graphs.select(np.array(indices, np.intp)), [""] * len(indices), chosen)

    return Records(dataset.name, header, enumerate(rows), others, False, convert, dataset.featurizer)
