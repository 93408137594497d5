"""How to read a user's data, in Python and on the command line."""

import argparse
from dataclasses import dataclass, fields, replace
from typing import Any

from isthmus.errors import IsthmusError

TASKS = ("binary", "multiclass", "regression")
MOLAR_EXPONENTS = {"M": 0, "mM": 3, "uM": 6, "nM": 9, "pM": 12}
LOGS = ("log10", "neglog10", *MOLAR_EXPONENTS)


@dataclass(frozen=True)
class ReadOptions:
    """JSON values that a run stores and reuses. docs/molecules.md explains each."""

    targets: tuple[str, ...] = ()
    smiles_column: str | None = None
    task: str | None = None
    relation_column: str | None = None
    where: tuple[str, ...] = ()
    log: str | None = None  # One of `LOGS`. A unit gives -log10 of the value in mol/L, as in pIC50.
    threshold: str | float | None = None  # The positive class, after any log: "<1000", or 6 for ">=6".
    standardize: bool = False
    split_column: str | None = None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()  # Columns of units or relations that don't describe the targets.
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    featurizer: str | None = None  # What the features of graphs in memory mean.
    # Reading the training data fills in these two, so that later data gets the same features.
    scaling: tuple[tuple[float, float], ...] = ()  # The mean and deviation of each of `features`.
    attributes: tuple[tuple[Any, ...], ...] = ()  # NetworkX: (owner, name, kind, words).

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.default == ():  # JSON gives lists back, and a lone name is easily left unwrapped.
                given = getattr(self, field.name)
                object.__setattr__(self, field.name, (given,) if isinstance(given, str) else _tuples(given))
        for name, choices in (("task", TASKS), ("log", LOGS), ("decimal", (".", ","))):
            if getattr(self, name) not in (None, "", *choices):
                known = ", ".join(map(repr, choices))
                raise IsthmusError(f"unknown {name} {getattr(self, name)!r}; the choices are {known}")

    def for_prediction(self) -> "ReadOptions":
        """These options less those about labels and the choice of rows, since every record is predicted."""
        return ReadOptions(**{k: v for k, v in vars(self).items() if k not in _LABEL_OPTIONS})

    def for_any_file(self) -> "ReadOptions":
        """These options less those about how one file was saved, which would misread another."""
        return replace(self, decimal=None, encoding=None, sheet=None)


_LABEL_OPTIONS = ("targets", "task", "relation_column", "where", "log", "threshold", "split_column", "ignore")


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add an argument for each option that a user sets."""
    group = parser.add_argument_group("reading a file")

    def add(flag: str, help: str, **more: Any) -> None:
        group.add_argument(flag, help=help, **more)

    column: dict[str, Any] = {"metavar": "COLUMN"}
    columns = column | {"action": "append"}
    add("--target", "a column to predict; repeat for more", dest="targets", **columns)
    add("--smiles-column", "the column of molecules (default: found by its name)", **column)
    add("--task", "the kind of target (default: inferred)", choices=TASKS)
    add("--relation-column", "a column of =, < and > that makes some targets bounds", **column)
    add("--where", "keep rows, as in 'Units=nM', 'Type=IC50|Ki' or 'MW<500'", action="append", metavar="TEST")
    add("--log", "take the targets' log; a unit gives -log10 of mol/L, as in pIC50", choices=(*LOGS, "none"))
    add("--threshold", "the positive class, after any log, as in '>=6' or '<1000'", metavar="TEST")
    add("--standardize", "strip salts and neutralise charges", action="store_true")
    add("--split-column", "a column of train, valid and test", **column)
    add("--feature", "a column of numbers to give the model; repeat for more", dest="features", **columns)
    add("--ignore", "a column of units or relations that doesn't describe the target", **columns)
    add("--decimal", "the decimal mark, where numbers are ambiguous", choices=(".", ","), metavar="MARK")
    add("--encoding", "a text file's encoding, such as cp1252 or utf-16 (default: UTF-8)")
    add("--sheet", "the sheet to read, in a workbook that has several")


def from_arguments(arguments: argparse.Namespace) -> ReadOptions:
    given = {field.name: getattr(arguments, field.name, None) for field in fields(ReadOptions)}
    given["log"] = "" if given["log"] == "none" else given["log"]  # An empty option clears a run's.
    return ReadOptions(**{name: value for name, value in given.items() if value is not None})
