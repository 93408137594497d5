"""Reading the files of a data set, with messages that name the file at fault."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from isthmus.errors import IsthmusError


@dataclass(frozen=True)
class Source:
    """The stored bytes of a data set's files, by their paths within `place`, a folder on disk or in a zip."""

    name: str
    place: str
    files: dict[str, bytes]

    def path(self, file: str) -> str:
        return f"{self.place}/{file}"

    def error(self, file: str, problem: str) -> IsthmusError:
        return IsthmusError(f"{self.path(file)}: {problem}")

    @contextmanager
    def blame(self, file: str) -> Iterator[None]:
        """Name this file in any error from decoding, parsing or checking its contents."""
        try:
            yield
        except (ValueError, csv.Error) as error:
            raise self.error(file, str(error)) from None

    def read(self, file: str) -> bytes:
        """The file's contents, decompressed."""
        if file not in self.files:
            raise self.error(file, "the file is missing")
        try:
            return gzip.decompress(self.files[file]) if file.endswith(".gz") else self.files[file]
        except (EOFError, OSError, zlib.error) as error:
            raise self.error(file, f"the file is truncated or damaged ({error})") from None

    def matrix(self, file: str, dtype: DTypeLike, width: int | None = None, gaps: bool = False) -> np.ndarray:
        """Comma-separated numbers as [rows, width]. With `gaps`, an empty cell is NaN and no error."""
        contents = self.read(file).rstrip()
        with self.blame(file):
            return _parse(contents, np.dtype(dtype), width, gaps)

    def check_rows(self, file: str, found: int, expected: int, what: str, authority: str) -> None:
        """Raise unless `file` has a row for each of the things that `authority` lists."""
        if found != expected:
            raise self.error(
                file,
                f"it has {found:,} rows, but {authority} gives {expected:,} {what}; "
                "one of the two is truncated, or from another data set",
            )


def _parse(contents: bytes, dtype: np.dtype, width: int | None, gaps: bool) -> np.ndarray:
    import pyarrow
    from pyarrow import csv as arrow_csv

    first_row = re.search(rb"\S[^\r\n]*", contents)
    if first_row is None:
        return np.zeros((0, width or 0), dtype)
    names = [str(column) for column in range(width or first_row[0].count(b",") + 1)]
    convert = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(names, pyarrow.from_numpy_dtype(dtype)), null_values=[""] if gaps else []
    )
    # One thread, since only then do Arrow's messages give the row. Callers read several files at once.
    options = arrow_csv.ReadOptions(column_names=names, use_threads=False)
    try:
        blocks = [
            np.asarray(block.to_tensor(null_to_nan=gaps))
            for block in arrow_csv.open_csv(pyarrow.BufferReader(contents), options, convert_options=convert)
        ]
    except pyarrow.ArrowInvalid as error:
        contents.decode()  # If the file is not UTF-8, that is the better message.
        kind = {"f": "number", "i": "integer", "u": f"integer from 0 to {256**dtype.itemsize - 1}"}[
            dtype.kind
        ]
        row = f"one {kind}" if len(names) == 1 else f"{len(names)} comma-separated cells, each one {kind}"
        cause = ascii(str(error)[:200])[1:-1]
        raise IsthmusError(f"each row must hold {row} ({cause})") from None
    return np.concatenate(blocks) if blocks else np.zeros((0, len(names)), dtype)
