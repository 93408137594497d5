"""Tables with a column of SMILES: delimited text, workbooks and Parquet."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from itertools import chain, islice
from typing import IO, Any
from zipfile import BadZipFile

from isthmus.data.options import ReadOptions
from isthmus.data.records import MissingColumnError, Records, distinct_names, find_column, folded, listed
from isthmus.errors import IsthmusError

_HEAD_ROWS = 50
"""The header must be among this many rows. Those above it are titles."""

_DELIMITERS = ",;\t|"
_CUT = re.compile(r"(^|,)[-<>= ]*\d+,\d")
_SMILES_NAME = re.compile(r"(?!non|no ).{0,30}smiles.{0,30}|smi")


def read_delimited(name: str, file: IO[str], options: ReadOptions) -> Records:
    """The delimiter is the one that gives the best header."""
    lines = list(islice(file, _HEAD_ROWS))
    heads = {delimiter: list(_split(lines, delimiter, strict=False)) for delimiter in _DELIMITERS}
    delimiter = max(heads, key=lambda delimiter: _best_header(heads[delimiter], options))
    records = table_records(
        name, _split(chain(lines, file), delimiter, strict=True), options, commas=delimiter == ","
    )
    return replace(records, semicolons=delimiter == ";")


def _split(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[list[str]]:
    reader, start = csv.reader(lines, delimiter=delimiter, strict=strict), 1
    try:
        for row in reader:
            yield row
            start = reader.line_num + 1
    except csv.Error as error:
        raise IsthmusError(f"the row on line {start:,} has a stray or unclosed quote ({error})") from None


def read_workbook(name: str, file: IO[bytes], options: ReadOptions) -> Records:
    """The sheet that `options` names, or else the only one with a column of SMILES."""
    import openpyxl

    faults = (BadZipFile, KeyError, SyntaxError)

    def rows(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # Some programs write wrong ones, which would cut the sheet short.
        with _damaged("an xlsx workbook", faults):
            yield from ([_shown(cell) for cell in row] for row in sheet.iter_rows())

    with _damaged("an xlsx workbook", faults):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if options.sheet is not None and options.sheet not in sheets:
        raise IsthmusError(f"there is no sheet {options.sheet!r}; the sheets are {listed([*sheets], 30)}")
    titles = [options.sheet] if options.sheet else [*sheets]
    found = [title for title in titles if _best_header(islice(rows(sheets[title]), _HEAD_ROWS), options)[0]]
    if len(found) > 1:
        raise IsthmusError(f"several sheets have molecules; choose with --sheet from {listed(found, 30)}")
    return table_records(name, rows(sheets[(found or titles)[0]]), options)


def _shown(cell: Any) -> str:
    value = cell.value
    if type(value) is int and not cell.number_format.strip("0"):
        return str(value).zfill(len(cell.number_format))  # How a spreadsheet holds the ID 007.
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def read_parquet(name: str, file: IO[bytes], options: ReadOptions) -> Records:
    import pyarrow
    from pyarrow import parquet

    done = 0

    def cells(column: Any) -> list[str]:
        with suppress(pyarrow.ArrowException):  # Arrow spells a float32 best, but can't spell lists.
            column = column.cast(pyarrow.string())
        return ["" if value is None else str(value) for value in column.to_pylist()]

    def rows() -> Iterator[Sequence[str]]:
        nonlocal done
        yield table.schema_arrow.names
        with _damaged("a Parquet file", (pyarrow.ArrowException,)):
            for batch in table.iter_batches(1_024, use_threads=False):
                done += len(batch)
                yield from zip(*map(cells, batch.columns), strict=True)

    with _damaged("a Parquet file", (pyarrow.ArrowException,)):
        table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    records = table_records(name, rows(), options, exact=True)
    return replace(records, progress=lambda: done / max(table.metadata.num_rows, 1))


@contextmanager
def _damaged(what: str, faults: tuple[type[Exception], ...]) -> Iterator[None]:
    try:
        yield
    except faults as error:
        raise IsthmusError(f"the file is damaged, or isn't {what} ({error})") from None


def table_records(
    name: str, rows: Iterator[Sequence[str]], options: ReadOptions, exact: bool = False, commas: bool = False
) -> Records:
    """The records below the header. With `exact`, that is the first row, and blank rows are records too."""
    head = list(islice(rows, 1 if exact else _HEAD_ROWS))
    if not any(map(any, head)):
        raise IsthmusError("the file is empty")
    top = -_best_header(head, options)[-1]
    header = distinct_names(head[top])
    column = _smiles_column(header, options)
    position = header.index(column)
    below = chain(head[top + 1 :], rows)
    body = below if exact else _regular(below, len(header), top + 2, commas)
    return Records(name, header, ((row[position], row) for row in body), (column,))


def _regular(rows: Iterable[Sequence[str]], width: int, first: int, commas: bool) -> Iterator[Sequence[str]]:
    """The rows at one width, less the blank ones. In a lone column, a gap is an empty cell."""
    gap = 0
    for number, row in enumerate(rows, first):
        if not "".join(row).strip():
            gap += width == 1
            continue
        # Spare empty cells are harmless, unless a number that was cut at its comma has pushed them out.
        if len(row) > width and ("".join(row[width:]).strip() or (commas and _CUT.search(",".join(row)))):
            raise IsthmusError(
                f"row {number:,} has {len(row)} cells, but the header has {width}; "
                "a cell that holds the delimiter, such as a decimal comma, needs quotes"
            )
        yield from [[""]] * gap
        gap = 0
        yield row if len(row) == width else [*row, *[""] * width][:width]


def _best_header(head: Iterable[Sequence[str]], options: ReadOptions) -> tuple[bool, int, int]:
    """The rank of the likeliest header: whether it names SMILES, its filled cells, and minus its index."""
    ranks = [(False, 0, 0)]
    for index, row in enumerate(head):
        named, filled = any(names_smiles(cell, options) for cell in row), sum(map(bool, map(str.strip, row)))
        ranks.append((named, filled, -index))
    return max(ranks)


def names_smiles(cell: str, options: ReadOptions) -> bool:
    if options.smiles_column is not None:
        return folded(cell) == folded(options.smiles_column)
    return bool(_SMILES_NAME.fullmatch(folded(cell)))


def _smiles_column(header: list[str], options: ReadOptions) -> str:
    found = [name for name in header if names_smiles(name, options)]
    if found and options.smiles_column is not None:
        return find_column(header, options.smiles_column)
    if len(found) > 1:
        raise IsthmusError(
            f"several columns may hold SMILES; choose with --smiles-column: {listed(found, 30)}"
        )
    if not found:
        raise MissingColumnError(
            f"no column is named {options.smiles_column or 'SMILES'}; give the molecules' column with "
            f"--smiles-column, or add a header if there is none. The columns seem to be {listed(header, 60)}",
            options.smiles_column or "",
        )
    return found[0]
