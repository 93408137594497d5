"""From columns of text to labels: the task, bounds, the log and the threshold."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isthmus.data.assays import check_context, stated_relations
from isthmus.data.cells import Notation, Numbers, is_missing, is_number, parse_numbers
from isthmus.data.options import MOLAR_EXPONENTS, ReadOptions
from isthmus.data.records import find_column, folded, listed
from isthmus.data.selection import Columns, parse_limit
from isthmus.data.targets import Targets, parse_labels
from isthmus.errors import IsthmusError

_NUMBERED_CLASSES = 5
_FEW_CLASSES = 10
_IDENTIFIER = re.compile(r"(.*[\W_])?(c?id|name|title|no\.?|num|index|idx)|unnamed: \d+|#|")


class Labels(NamedTuple):
    values: np.ndarray
    targets: Targets
    relations: np.ndarray | None
    notes: list[str]


def choose_targets(columns: Columns, options: ReadOptions, identifiers: Sequence[str]) -> tuple[str, ...]:
    """The columns that the user named, or else the only one that could be a target, if there is one."""
    header = list(columns)
    others = [*options.features, *filter(None, [options.relation_column, options.split_column])]
    taken = {find_column(header, name) for name in others}
    if options.targets:
        names = tuple(dict.fromkeys(find_column(header, name) for name in options.targets))
        if both := [name for name in names if name in taken]:
            raise IsthmusError(f"{listed(both)} can't be a target and also a feature, relation or split")
        return names
    free = [name for name in header if name not in (*taken, *identifiers)]
    found = [name for name in free if not _IDENTIFIER.fullmatch(folded(name)) and _learnable(columns[name])]
    if len(found) > 1:
        raise IsthmusError(
            f"name the column to predict with --target; the candidates are {listed(found, 60)}"
        )
    return tuple(found)


def _learnable(cells: Sequence[str]) -> bool:
    counts = Counter(cells)
    present = [cell for cell in counts if not is_missing(cell)]
    repeats = sum(map(counts.__getitem__, present)) > len(present)
    return _numeric(cells) or (1 < len(present) <= _FEW_CLASSES and repeats)


def _numeric(cells: Sequence[str]) -> bool:
    """Whether there are numbers, and no more kinds of word than could be remarks among them."""
    kinds = Counter(is_number(cell) for cell in set(cells) if not is_missing(cell, among_numbers=True))
    return kinds[True] > 0 and kinds[False] <= max(kinds[True], _FEW_CLASSES)


def read_labels(columns: Columns, count: int, options: ReadOptions, notation: Notation) -> Labels:
    """The labels in the columns `options.targets`."""
    names = options.targets
    if not names:
        return Labels(*parse_labels(np.zeros((count, 0))), None, [])
    if options.threshold is not None and options.task not in (None, "binary"):
        raise IsthmusError(f"a threshold makes the task binary, not {options.task}")
    measured = options.log or options.threshold is not None or options.relation_column
    if measured or options.task == "regression" or _all_numbers(columns, names):
        return _read_numbers(columns, options, notation)
    numeric = {_numeric(columns[name]) for name in names if not all(map(is_missing, set(columns[name])))}
    if numeric == {True} and options.task != "multiclass":
        labels = _read_numbers(columns, options, notation)
        if labels.targets.task != "multiclass":  # Among numbered classes, a word is one more class.
            return labels
    if len(numeric) > 1:
        raise IsthmusError(f"the targets {listed(names)} mix numbers and words; train them separately")
    # Sorted, so that of "Active" and "active" the same spelling wins whatever the rows' order.
    words = sorted({cell.strip() for name in names for cell in columns[name] if not is_missing(cell)})
    spelling = {folded(word): word for word in words}
    if options.task is None and len(spelling) > max(_FEW_CLASSES, count // 2):
        raise IsthmusError(f"{listed(names)} holds neither numbers nor classes, but {listed(words)}")
    table = np.array([[spelling.get(folded(cell)) for cell in columns[name]] for name in names], object).T
    return Labels(*parse_labels(table, options.task, names), None, [])


def _all_numbers(columns: Columns, names: Sequence[str]) -> bool:
    return all(is_number(cell) or is_missing(cell, True) for name in names for cell in set(columns[name]))


def _read_numbers(columns: Columns, options: ReadOptions, notation: Notation) -> Labels:
    names, notes = options.targets, []
    for name in names:
        notes += _check_words(name, columns[name])
    parsed = [parse_numbers(name, columns[name], notation) for name in names]
    values, relations = (np.stack(arrays, axis=1) for arrays in zip(*parsed, strict=True))
    present = ~np.isnan(values)
    if options.relation_column is not None:
        stated = stated_relations(columns, options, present.any(1))
        relations = np.where(relations == 0, stated[:, None] * present, relations)
    numbers = Numbers(values, relations)
    if options.log or options.threshold is not None or _task_of(numbers, options) == "regression":
        notes += check_context(columns, options, present.any(1))
    if options.log:
        numbers = _logarithm(numbers, options.log, names)
        if zeros := (values == 0).sum():
            notes.append(f"{zeros:,} values of 0 have no logarithm, and count as missing.")
    bounds = (numbers.relations != 0) & ~np.isnan(numbers.values)
    if options.threshold is not None:
        operator, limit = _parse_threshold(options.threshold)
        classes = numbers.satisfy(operator, limit)
        notes.append(f"Class 1 is {operator} {limit:g}{' after the log' if options.log else ''}.")
        if unsettled := (bounds & np.isnan(classes)).sum():
            notes.append(f"{unsettled:,} bounds don't settle the class, and count as missing.")
        return Labels(*parse_labels(classes, "binary", names), None, notes)
    task = _task_of(numbers, options)
    if not options.task and len(names) == 1 and 2 < len(_whole_levels(numbers, options)) <= _FEW_CLASSES:
        kind, other = ("classes", "multiclass") if task == "regression" else ("amounts", "regression")
        notes.append(f"The labels are a few whole numbers; if they are {kind}, give --task {other}.")
    if bounds.any():
        if task != "regression":
            raise IsthmusError(f"{listed(names)} has bounds, so making classes of it needs --threshold")
        notes.append(f"{bounds.sum():,} labels are bounds, and train as such.")
    signs = (np.sign(numbers.relations) * bounds).astype(np.int8) if bounds.any() else None
    return Labels(*parse_labels(numbers.values, task, names), signs, notes)


def _check_words(name: str, cells: Sequence[str]) -> list[str]:
    """Among numbers a word is a missing label, but a cell with digits may be a number that we'd lose."""
    counts = Counter(cells)
    words = [cell for cell in counts if not is_number(cell) and not is_missing(cell, among_numbers=True)]
    if words and not any(map(is_number, counts)):
        raise IsthmusError(f"{name!r} must hold numbers, but it has {listed(words)}")
    if odd := [word for word in words if re.search(r"\d", word) and not word.strip()[:3].isalpha()]:
        raise IsthmusError(
            f"{name!r} has cells that aren't plain numbers or bounds: {listed(odd)}; correct them, leave "
            f"them out with --where '{name}!={odd[0]}', or, if they are classes, give --task multiclass"
        )
    total = sum(map(counts.__getitem__, words))
    return [f"{total:,} cells of {name!r} are words, and count as missing: {listed(words)}."] if words else []


def _task_of(numbers: Numbers, options: ReadOptions) -> str:
    """Two whole numbers are classes, and so are a few consecutive ones. More are usually counts or grades."""
    if options.task:
        return options.task
    levels = _whole_levels(numbers, options)
    if len(levels) <= 2:
        return "binary" if len(levels) == 2 or levels in ([-1], [0], [1]) else "regression"
    numbered = levels[0] in (-1, 0, 1) and levels[-1] - levels[0] == len(levels) - 1
    few = len(levels) <= min(_NUMBERED_CLASSES, np.isfinite(numbers.values).sum() // 2)
    return "multiclass" if numbered and few and numbers.values.shape[1] == 1 else "regression"


def _whole_levels(numbers: Numbers, options: ReadOptions) -> list[float]:
    """The distinct values, if they are all whole and exact, and so could be classes."""
    distinct = np.unique(numbers.values[~np.isnan(numbers.values)])
    measured = options.log or numbers.relations.any() or (distinct != distinct.round()).any()
    return [] if measured else distinct.tolist()


def _logarithm(numbers: Numbers, log: str, names: Sequence[str]) -> Numbers:
    values, relations = numbers
    if (values < 0).any():
        raise IsthmusError(
            f"{listed(names)} has negative values, such as {values[values < 0][0]:g}, which have no "
            "logarithm; if it isn't one already, leave them out with --where"
        )
    logs = np.log10(np.where(values == 0, np.nan, values))
    if log != "log10":
        logs, relations = MOLAR_EXPONENTS.get(log, 0) - logs, -relations
    return Numbers(logs.round(12), relations)  # Rounded, so that 1000 nM meets a threshold of 6.


def _parse_threshold(threshold: str | float) -> tuple[str, float]:
    operator, limit = re.findall(r"\s*([<>]=?)?(.*)", str(threshold))[0]
    return operator or ">=", parse_limit(limit, f"--threshold {threshold}")
