"""Numbers as assay data has them: with bounds, with markers for missing ones, and in either notation."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isthmus.data.records import folded
from isthmus.errors import IsthmusError

RELATIONS = {"<<": -2, "<": -2, "<=": -1, "≤": -1, "=": 0, "~": 0, "≥": 1, ">=": 1, ">": 2, ">>": 2}
"""The sign says on which side the true value lies, and 2 that it can't equal the number."""

_MISSING = re.compile(
    r"|n\.? ?/?[adt]\.?|nan|null|\?|#.+[!?]|#n/a|not (determined|tested|available|measured)"
)
_MISSING_NUMBER = re.compile(r"none|[-–—.]+")  # noqa: RUF001
_NUMBER = re.compile(r"(<[<=]?|>[>=]?|[=~≤≥])? ?([-+]?)([.,]?\d[\d.,' ]*?)(e[-+]?\d+)?", re.ASCII)
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{other}' ]\d{{3}})+)([{mark}]\d*)?")
    for mark, other in ((".", ","), (",", "."))
}


class Notation(NamedTuple):
    """The decimal mark if the user gave one, and whether the file is of a kind that often has commas."""

    decimal: str | None = None
    semicolons: bool = False


class Numbers(NamedTuple):
    values: np.ndarray  # NaN where a cell has no number.
    relations: np.ndarray  # As in `RELATIONS`.

    def satisfy(self, operator: str, limit: float) -> np.ndarray:
        """1 where the true value passes the test, 0 where it fails, and NaN where that isn't known."""
        values, relations = self
        high = values >= limit if operator in (">=", "<") else values > limit
        high = np.where((values == limit) & (np.abs(relations) == 2), relations > 0, high)
        known = ~np.isnan(values) & np.where(high, relations >= 0, relations <= 0)
        return np.where(known, high == (operator[0] == ">"), np.nan)


def is_missing(cell: str, among_numbers: bool = False) -> bool:
    """Among words, "none" and "-" may well be classes."""
    text = folded(cell)
    return bool(_MISSING.fullmatch(text) or (among_numbers and _MISSING_NUMBER.fullmatch(text)))


def is_number(cell: str) -> bool:
    return _parts(cell) is not None


def parse_numbers(name: str, cells: Sequence[str], notation: Notation) -> Numbers:
    """A column's numbers, and NaN for its other cells."""
    parts = {cell: found for cell in dict.fromkeys(cells) if (found := _parts(cell))}
    mark = _decimal_mark(name, {digits: cell for cell, (_, _, digits, _) in parts.items()}, notation)
    plain = str.maketrans(dict.fromkeys(".,' ") | {mark: "."})
    parsed = {
        cell: (float(sign + digits.translate(plain) + exponent), RELATIONS.get(relation, 0))
        for cell, (relation, sign, digits, exponent) in parts.items()
    }
    values, relations = np.array([parsed.get(cell, (np.nan, 0)) for cell in cells]).reshape(-1, 2).T
    return Numbers(values, relations.astype(np.int8))


def _parts(cell: str) -> tuple[str, ...] | None:
    """The relation, sign, digits and exponent, if the cell is a number in some notation."""
    match = _NUMBER.fullmatch(folded(cell).replace("−", "-").replace("\u2019", "'"))
    return match.groups("") if match and any(form.fullmatch(match[3]) for form in _DIGITS.values()) else None


def _decimal_mark(name: str, cells: dict[str, str], notation: Notation) -> str:
    """The mark under which all of these digits are numbers, unless both fit and give different ones."""
    misfits = {
        mark: next((cell for digits, cell in cells.items() if not form.fullmatch(digits)), None)
        for mark, form in _DIGITS.items()
        if notation.decimal in (None, mark)
    }
    marks = [mark for mark, misfit in misfits.items() if misfit is None]
    if not marks:
        causes = " and ".join(f"{cell!r} doesn't fit {mark!r}" for mark, cell in misfits.items())
        raise IsthmusError(f"the numbers in {name!r} need one decimal mark, but {causes}")
    if len(marks) > 1:
        for digits, cell in cells.items():
            if "," in digits or ("." in digits and notation.semicolons):
                raise IsthmusError(
                    f"{cell!r} in {name!r} may have a decimal mark or a thousands separator; "
                    "name the decimal mark with --decimal . or --decimal ,"
                )
    return marks[0]
