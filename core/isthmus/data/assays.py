"""The columns beside a measurement that change what it means: its relation, its units and its kind."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np

from isthmus.data.cells import RELATIONS, is_missing
from isthmus.data.options import MOLAR_EXPONENTS, ReadOptions
from isthmus.data.records import find_column, folded, listed
from isthmus.data.selection import Columns
from isthmus.errors import IsthmusError

_UNITS = re.compile(r"(.*[\W_])?(units?|uom)")
_KINDS = re.compile(r"(standard|activity|measurement|result)[\W_]?type|endpoint")


def stated_relations(columns: Columns, options: ReadOptions, labelled: np.ndarray) -> np.ndarray:
    """The relation column as the codes of `RELATIONS`. An empty cell means that the value is exact."""
    name = find_column(list(columns), options.relation_column or "")
    if len(options.targets) > 1:
        raise IsthmusError("a relation column suits one target; with several, write bounds as in >10000")
    if odd := [cell for cell in _present(columns[name], labelled) if folded(cell) not in RELATIONS]:
        raise IsthmusError(f"the relation column {name!r} must hold =, <, <=, > or >=, not {listed(odd)}")
    return np.array([RELATIONS.get(folded(cell), 0) for cell in columns[name]], np.int8)


def check_context(columns: Columns, options: ReadOptions, labelled: np.ndarray) -> list[str]:
    """Raise if the labelled rows mix units, or have bounds that would pass as exact. Returns notes."""
    named = [*options.targets, *options.ignore, *filter(None, [options.relation_column])]
    accounted = set(map(folded, named))
    faults, notes = [], []
    for name in columns:
        if folded(name) in accounted:
            continue
        counts = _present(columns[name], labelled)
        tally = ", ".join(f"{count:,} {cell}" for cell, count in counts.most_common(6))
        commonest = max(counts, key=counts.__getitem__, default="")
        if _UNITS.fullmatch(folded(name)):
            unit = _in_ascii(commonest)
            if len({folded(_in_ascii(cell)) for cell in counts}) > 1:
                faults.append(f"{name!r} mixes units ({tally}): keep one, as in --where '{name}={commonest}'")
            elif unit != options.log and {unit, options.log} <= MOLAR_EXPONENTS.keys():
                faults.append(f"{name!r} says {commonest}, but --log says {options.log}")
            elif counts and (blank := labelled.sum() - counts.total()):
                notes.append(f"{blank:,} labelled rows have no {name!r}, and are taken to be in {commonest}.")
        elif _KINDS.fullmatch(folded(name)) and len(counts) > 1:
            notes.append(f"{name!r} mixes kinds of measurement ({tally}); --where can keep one.")
        elif options.relation_column is None and _are_bounds(counts):
            faults.append(f"{name!r} makes some values bounds ({tally}): give --relation-column '{name}'")
    if faults:
        raise IsthmusError(
            f"{listed(options.targets)} can't be used as it is. {'. '.join(faults)}. "
            "If such a column doesn't describe the target, name it with --ignore"
        )
    return notes


def _in_ascii(unit: str) -> str:
    return re.sub("[µμ]", "u", unit)


def _present(cells: Sequence[str], labelled: np.ndarray) -> Counter[str]:
    counts = Counter(map(str.strip, compress(cells, labelled.tolist())))
    return Counter({cell: count for cell, count in counts.items() if not is_missing(cell, True)})


def _are_bounds(counts: Counter[str]) -> bool:
    return any(RELATIONS.get(folded(cell)) for cell in counts)
