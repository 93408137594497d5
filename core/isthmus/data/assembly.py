"""From records to a data set: filter the rows, make their graphs and read their labels."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from isthmus.data.cells import Notation
from isthmus.data.conversion import Block, convert_all, read_block
from isthmus.data.dataset import Dataset, table_of
from isthmus.data.labels import choose_targets, read_labels
from isthmus.data.molecules import FEATURIZER, molecule_schema
from isthmus.data.notes import describe
from isthmus.data.options import ReadOptions
from isthmus.data.parents import parent_groups
from isthmus.data.records import Converted, Records, find_column, listed
from isthmus.data.selection import Columns, passing_rows, read_features, read_splits, with_scaling
from isthmus.data.targets import parse_labels
from isthmus.errors import IsthmusError


class Chunk(NamedTuple):
    """Consecutive records of an input. `columns` and `errors` cover them all, and `dataset` the usable."""

    dataset: Dataset
    usable: np.ndarray  # Each graph's position among the chunk's records.
    columns: dict[str, list[str]]
    errors: list[str]
    progress: float | None  # The fraction of the input that has been read, if that is known.


def assemble(records: Records, options: ReadOptions) -> Dataset:
    """The records that pass the filters, give a graph and, if there are targets, have a label."""
    structures, columns, _ = read_block(records)
    if not structures:
        raise IsthmusError("there are no records")
    total, notation = len(structures), Notation(options.decimal, records.semicolons)
    options = replace(options, targets=choose_targets(columns, options, records.identifiers))
    rows = passing_rows(columns, total, options.where, notation)
    notes = [f"The filters keep {len(rows):,} of {total:,} rows."] if options.where else []

    block = Block([structures[row] for row in rows], _select(columns, rows), None)
    chunk = make_chunk(records, block, convert_all(records, block.structures, options.standardize), options)
    unusable = [
        (row + 1, columns[records.identifiers[0]][row] if records.identifiers else "", reason)
        for row, reason in zip(rows.tolist(), chunk.errors, strict=True)
        if reason
    ]
    if not len(chunk.usable):
        raise IsthmusError(f"no record is usable; in record {unusable[0][0]}, {unusable[0][2]}")
    rows, unlabelled = rows[chunk.usable], chunk.dataset

    labels, targets, relations, label_notes = read_labels(
        _select(columns, rows), len(rows), options, notation
    )
    kept = np.flatnonzero(~np.isnan(labels).all(1)) if options.targets else np.arange(len(rows))
    if not len(kept):
        raise IsthmusError(f"no usable row has a label in {listed(options.targets)}")
    if len(kept) < len(rows):
        notes.append(
            f"{len(rows) - len(kept):,} of {len(rows):,} usable rows have no label and are left out; "
            "if those are the inactive ones, the rest are a biased sample."
        )
    columns, graphs = _select(columns, rows[kept]), unlabelled.graphs.select(kept)
    split = options.split_column and find_column(records.header, options.split_column)
    dataset = replace(
        unlabelled,
        graphs=graphs,
        schema=replace(unlabelled.schema, outputs=targets.outputs),
        labels=labels[kept],
        targets=targets,
        splits=read_splits(split, columns[split]) if split else None,
        groups=parent_groups(graphs) if unlabelled.featurizer.startswith(FEATURIZER) else None,
        table=table_of(columns),
        options=replace(unlabelled.options.for_any_file(), task=targets.task if options.targets else None),
        relations=None if relations is None else relations[kept],
        unusable=unusable,
        records=rows[kept] + 1,
        canonical=unlabelled.canonical and [unlabelled.canonical[index] for index in kept.tolist()],
    )
    described = describe(dataset)
    return replace(dataset, notes=(*described[:1], *notes, *label_notes, *described[1:]))


def make_chunk(records: Records, block: Block, converted: Converted, options: ReadOptions) -> Chunk:
    """The block's graphs, without labels, and with the columns that were asked for as their inputs."""
    graphs, errors, smiles = converted
    featurizer = records.featurizer if records.convert else FEATURIZER
    usable = np.flatnonzero([not error for error in errors])
    if options.features:
        notation = Notation(options.decimal, records.semicolons)
        features = read_features(block.columns, len(errors), options, notation)[usable]
        for index, column in np.argwhere(np.isnan(features)):
            errors[usable[index]] = f"the feature {options.features[column]!r} isn't a number"
        whole = ~np.isnan(features).any(1)
        graphs, usable, features = graphs.select(np.flatnonzero(whole)), usable[whole], features[whole]
        smiles = smiles and list(compress(smiles, whole))
        options = with_scaling(options, features)
        if len(features):
            means, deviations = np.transpose(options.scaling)
            features = (features - means) / deviations
        graphs = replace(graphs, global_values=np.hstack([graphs.global_values, features], dtype=np.float32))
        featurizer += f" with {listed(options.features, len(options.features))}"
    schema = graphs.smallest_schema(0)
    if featurizer.startswith(FEATURIZER):
        schema = replace(molecule_schema(0), globals=schema.globals)
    labels, targets = parse_labels(np.zeros((len(graphs), 0)))
    dataset = Dataset(
        records.name, graphs, schema, labels, targets, featurizer, options=options, canonical=smiles
    )
    return Chunk(dataset, usable, block.columns, errors, block.progress)


def _select(columns: Columns, rows: np.ndarray) -> dict[str, list[str]]:
    indices: Sequence[int] = rows.tolist()
    return {name: [cells[index] for index in indices] for name, cells in columns.items()}
