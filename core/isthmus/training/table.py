"""Predictions as a CSV file."""

import csv
import re
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path

import numpy as np

from isthmus.data.dataset import Targets
from isthmus.data.files import atomic_file
from isthmus.errors import IsthmusError

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*")
_OUR_HEADER = re.compile(rb'(^|,)"?pred_.*,error_*\r?$', re.MULTILINE)


def check_destination(out: str | PathLike[str], source: str | PathLike[str] | None) -> None:
    """Predictions replace only an empty file or earlier predictions, and never their own input."""
    path = Path(out)
    if not path.exists():
        return
    if source is not None and Path(source).exists() and path.samefile(source):
        raise IsthmusError(f"{out} is the input; write the predictions to another file")
    if path.is_file():
        with path.open("rb") as file:
            if not (header := file.readline(1 << 20)) or _OUR_HEADER.search(header):
                return
    raise IsthmusError(f"{out} exists and isn't a file of predictions; choose another name")


def write_predictions(
    out: str | PathLike[str], inputs: dict[str, list[str]], targets: Targets, predictions: np.ndarray
) -> None:
    """The input's own columns, then ours. One of ours takes a trailing `_` if the input has its name."""
    columns: dict[str, Iterable[str]] = dict(inputs)
    for name, cells in _our_columns(targets, predictions):
        while name in columns:
            name += "_"
        columns[name] = cells
    with atomic_file(Path(out)) as staged, staged.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, columns))
        writer.writerows(map(_as_text, row) for row in zip(*columns.values(), strict=True))


def _our_columns(targets: Targets, predictions: np.ndarray) -> Iterator[tuple[str, Iterable[str]]]:
    failed = np.isnan(predictions).any(1)

    def numbers(column: np.ndarray) -> Iterable[str]:
        return ("" if missing else f"{value:.9g}" for missing, value in zip(failed, column, strict=True))

    def labels(classes: np.ndarray) -> Iterable[str]:
        return ("" if missing else targets.classes[c] for missing, c in zip(failed, classes, strict=True))

    if targets.task == "multiclass":
        yield f"pred_{targets.names[0]}", labels(predictions.argmax(1))
        for label, column in zip(targets.classes, predictions.T, strict=True):
            yield f"prob_{label}", numbers(column)
    else:
        for name, column in zip(targets.names, predictions.T, strict=True):
            if targets.classes in ((), ("0", "1")):
                yield f"pred_{name}", numbers(column)
            else:
                yield f"pred_{name}", labels((column > 0.5).astype(int))
                yield f"prob_{name}_{targets.classes[1]}", numbers(column)
    yield "error", ("the model's output is NaN or infinite" if missing else "" for missing in failed)


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell as a formula. No SMILES starts as one does."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
