"""What columns say besides the labels: which rows to keep, how they split, and inputs for the model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from isthmus.data.cells import Notation, is_number, parse_numbers
from isthmus.data.dataset import SPLITS
from isthmus.data.options import ReadOptions
from isthmus.data.records import find_column, folded, listed
from isthmus.errors import IsthmusError

Columns = Mapping[str, Sequence[str]]

_OPERATOR = re.compile(r"!=|[<>=]=?")
_PARTS = {part: part for part in SPLITS} | {"training": "train", "testing": "test"}
_PARTS |= dict.fromkeys(["val", "validation", "dev"], "valid")


def passing_rows(columns: Columns, count: int, tests: Sequence[str], notation: Notation) -> np.ndarray:
    """The indices of the rows that pass every test, such as `Units=nM`, `Type=IC50|Ki` or `MW<500`."""
    passing = np.ones(count, bool)
    for test in tests:
        name, operator, wanted = _parse_test(test, list(columns))
        cells = columns[name]
        if operator in ("=", "==", "!="):
            choices = set(map(_comparable, wanted.split("|")))
            passing &= np.array([_comparable(cell) in choices for cell in cells]) != (operator == "!=")
        else:
            passing &= parse_numbers(name, cells, notation).satisfy(operator, parse_limit(wanted, test)) == 1
        if not passing.any():
            raise IsthmusError(
                f"no row is left after {test!r}; {name!r} has {listed(sorted(set(cells)), 12)}"
            )
    return np.flatnonzero(passing)


def tests_column(test: str, name: str) -> bool:
    """Whether the test is about the column that it calls `name`."""
    return any(test[: found.start()] == name for found in _OPERATOR.finditer(test))


def parse_limit(text: str, test: str) -> float:
    """The number in a test that the user wrote."""
    if not re.fullmatch(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", text):
        raise IsthmusError(f"{test!r} must compare with a plain number, such as 6.5 or 1000")
    return float(text)


def _parse_test(test: str, header: list[str]) -> tuple[str, str, str]:
    readings = [(test[: found.start()], found[0], test[found.end() :]) for found in _OPERATOR.finditer(test)]
    if not readings:
        raise IsthmusError(f"the filter {test!r} needs a column, one of = != < <= > >=, and a value")
    known = set(map(folded, header))  # A column's own name may hold an operator.
    name, operator, wanted = next((one for one in readings if folded(one[0]) in known), readings[0])
    return find_column(header, name), operator, wanted


def _comparable(cell: str) -> str:
    return re.sub(r"(?<=\d)\.0+$", "", folded(cell))


def read_splits(name: str, cells: Sequence[str]) -> dict[str, np.ndarray]:
    if odd := sorted({cell for cell in cells if folded(cell) not in _PARTS}):
        raise IsthmusError(f"the split column {name!r} must say train, valid or test, not {listed(odd)}")
    parts = np.array([_PARTS[folded(cell)] for cell in cells])
    return {part: np.flatnonzero(parts == part) for part in SPLITS}


def read_features(columns: Columns, count: int, options: ReadOptions, notation: Notation) -> np.ndarray:
    """The columns that were asked for as inputs, with NaN where a cell isn't an exact number."""
    table = np.empty((count, len(options.features)))
    for index, given in enumerate(options.features):
        name = find_column(list(columns), given)
        if not options.scaling and not any(map(is_number, columns[name])):
            raise IsthmusError(f"the feature {name!r} must be a column of numbers")
        values, relations = parse_numbers(name, columns[name], notation)
        table[:, index] = np.where((relations == 0) & np.isfinite(values), values, np.nan)
    return table


def with_scaling(options: ReadOptions, features: np.ndarray) -> ReadOptions:
    """The options with the scaling that standardises these features, unless they have one already."""
    if options.scaling or not features.size:
        return options
    pairs = [(float(column.mean()), float(column.std()) or 1.0) for column in features.T]
    return replace(options, scaling=tuple(pairs))
