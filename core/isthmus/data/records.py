"""What every kind of input is reduced to: records, each a structure and a row of text cells."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from isthmus.data.store import GraphStore
from isthmus.errors import IsthmusError


class MissingColumnError(IsthmusError):
    """The input lacks the column that one of the options names."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


class Converted(NamedTuple):
    """The graphs of the usable structures, their canonical SMILES if any, and a reason or "" for all."""

    graphs: GraphStore
    errors: list[str]
    smiles: list[str] | None = None

    @classmethod
    def join(cls, parts: Sequence["Converted"]) -> "Converted":
        graphs, errors, smiles = zip(*parts, strict=True)
        return cls(GraphStore.join(graphs), [*chain(*errors)], None if None in smiles else [*chain(*smiles)])


@dataclass(frozen=True)
class Records:
    """`rows` gives each record's structure and cells, once.

    `convert` turns structures into graphs. Without it, they are SMILES or, with `molblocks`, molblocks.
    """

    name: str
    header: list[str]
    rows: Iterator[tuple[Any, Sequence[str]]]
    identifiers: tuple[str, ...] = ()  # Columns that are never taken for the target.
    molblocks: bool = False
    convert: Callable[[Sequence[Any]], Converted] | None = None
    featurizer: str = "custom"  # What `convert` gives.
    semicolons: bool = False  # Where cells are separated so, "1.234" may be a thousand and more.
    progress: Callable[[], float | None] = lambda: None


def distinct_names(header: Sequence[str]) -> list[str]:
    """The header with a number after each repeat of a name."""
    names: dict[str, None] = {}
    for name in header:
        candidate, count = name, 1
        while candidate in names:
            count += 1
            candidate = f"{name} ({count})"
        names[candidate] = None
    return list(names)


def folded(text: str) -> str:
    """Text as it is compared: without case, spare spaces or ChEMBL's single quotes."""
    return " ".join(text.split()).strip("'").casefold()


def find_column(header: Sequence[str], name: str) -> str:
    """The header's spelling of a name that the user gave."""
    matches = [name] if name in header else [column for column in header if folded(column) == folded(name)]
    if not matches:
        raise MissingColumnError(f"there is no column {name!r}; the columns are {listed(header, 60)}", name)
    if len(matches) > 1 or f"{matches[0]} (2)" in header:
        raise IsthmusError(f"several columns are named {name!r}; rename all but one")
    return matches[0]


def listed(items: Sequence[str], most: int = 5) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(repr(item[:80]) for item in items[:most]) + more
