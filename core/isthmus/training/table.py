"""Predictions, embeddings and unusable rows as CSV files."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np

from isthmus.data.dataset import Targets
from isthmus.data.files import atomic_file
from isthmus.errors import IsthmusError

Columns: TypeAlias = Iterable[tuple[str, Iterable[str]]]

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*")
_OTHER_FORMATS = re.compile(r"\.(gz|zip|xlsx?|sdf?|mol|parquet|smi|smiles|tsv|jsonl?|np[yz])", re.IGNORECASE)


def check_destination(out: str | PathLike[str], source: object) -> None:
    path, given = Path(out), Path(source).expanduser() if isinstance(source, str | PathLike) else None
    if given and given.exists() and path.exists() and given.samefile(path):
        raise IsthmusError(f"{out} is the input; write the predictions to another file")
    if _OTHER_FORMATS.fullmatch(path.suffix):
        raise IsthmusError(f"predictions are written as CSV, so {out} would be misnamed; end it in .csv")
    if path.exists() and not path.is_file():
        raise IsthmusError(f"{out} exists and isn't a file; choose another name")


def _require_replaceable(path: Path, start: bytes) -> None:
    """Only an empty file is, or one that starts as the new one will."""
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if not start or file.read(len(start)) != start:
                raise IsthmusError(
                    f"{path} exists and isn't a file of predictions with these columns; "
                    "choose another name, or pass --overwrite"
                )


@contextmanager
def writing(
    out: str | PathLike[str], with_header: bool = True, overwrite: bool = False
) -> Iterator[Callable[[dict[str, list[str]], Columns], None]]:
    """Yield a function that appends rows: the input's own columns, then ours. The file appears when whole.

    One of our columns takes a trailing `_` if the input has its name. Without a header, earlier output is
    known by the input's cells in its first row.
    """
    header: list[str] = []

    def append(inputs: dict[str, list[str]], ours: Columns) -> None:
        columns: dict[str, Iterable[str]] = {name: map(_as_text, cells) for name, cells in inputs.items()}
        for name, cells in ours:
            while name in columns:
                name += "_"
            columns[name] = cells
        if not header:
            header.extend(columns)
            if with_header:
                writer.writerow(map(_as_text, header))
                start = _csv_text([map(_as_text, header)])
            else:
                first = [_as_text(cells[0]) for cells in inputs.values() if cells]
                start = _csv_text([[*first, ""]]).removesuffix(b"\r\n") if first else b""
            if not overwrite:
                _require_replaceable(Path(out), start)
        writer.writerows(zip(*(columns[name] for name in header), strict=True))

    with atomic_file(Path(out)) as staged, staged.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        yield append


def prediction_columns(targets: Targets, each: np.ndarray) -> Columns:
    """`each` has every model's predictions. With several, each number is followed by its spread."""
    mean = each.mean(0)

    def labels(classes: np.ndarray) -> Iterable[str]:
        words = [*map(_as_text, targets.classes), ""]
        return [words[index] for index in np.where(np.isnan(mean).any(1), -1, classes).tolist()]

    def numbers(kind: str, name: str, column: int) -> Columns:
        yield f"{kind}_{name}", _numbers(mean[:, column])
        if len(each) > 1:
            yield f"spread_{name}", _numbers(each[:, :, column].std(0, ddof=1))

    if targets.task == "multiclass":
        yield f"pred_{targets.names[0]}", labels(mean.argmax(1))
        for column, label in enumerate(targets.classes):
            yield from numbers("prob", label, column)
        return
    for column, name in enumerate(targets.names):
        if targets.classes in ((), ("0", "1")):
            yield from numbers("pred", name, column)
        else:
            yield f"pred_{name}", labels((mean[:, column] > 0.5).astype(int))
            yield from numbers("prob", f"{name}_{targets.classes[1]}", column)


def embedding_columns(embeddings: np.ndarray) -> Columns:
    return ((f"embedding_{index}", _numbers(column)) for index, column in enumerate(embeddings.T))


def error_column(errors: Sequence[str]) -> Columns:
    return [("error", map(_as_text, errors))]


def unusable_csv(unusable: Sequence[tuple[int, str, str]]) -> bytes:
    rows = ((record, _as_text(given), _as_text(reason)) for record, given, reason in unusable)
    return _csv_text([("record", "input", "reason"), *rows] if unusable else [])


def _csv_text(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def _numbers(column: np.ndarray) -> Iterable[str]:
    return (f"{value:.9g}" if value == value else "" for value in map(float, column))


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell as a formula. No SMILES starts as one does."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
