"""Files of records: which reader takes each, how it is opened, and who is blamed when that fails."""

import csv
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from isthmus.data.graph_lines import read_graph_lines
from isthmus.data.molecule_files import read_sdf, read_smi
from isthmus.data.options import ReadOptions
from isthmus.data.records import MissingColumnError, Records
from isthmus.data.sheets import read_delimited, read_parquet, read_workbook
from isthmus.errors import IsthmusError

_Reader = Callable[[str, Any, ReadOptions], Records]

_TEXT: dict[str, _Reader] = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], read_delimited),
    **dict.fromkeys([".smi", ".smiles"], read_smi),
    **dict.fromkeys([".sdf", ".sd", ".mol"], read_sdf),
    ".jsonl": read_graph_lines,
}
_BINARY: dict[str, _Reader] = {".xlsx": read_workbook, ".parquet": read_parquet}
SUFFIXES = (*_TEXT, *_BINARY)


def holds_records(path: Path) -> bool:
    return _suffix(path) in SUFFIXES and path.is_file()


@contextmanager
def open_records(path: Path, options: ReadOptions) -> Iterator[Records]:
    """The file's records. Any error in the block is given the file's name."""
    suffix = _suffix(path)
    try:
        with ExitStack() as stack:
            raw, size = stack.enter_context(path.open("rb")), path.stat().st_size
            file: Any = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
            if suffix in _BINARY:
                yield _BINARY[suffix](path.name, file, options)
            else:
                records = _TEXT[suffix](path.name, stack.enter_context(_as_text(file, options)), options)
                yield replace(records, progress=lambda: raw.tell() / max(size, 1))
    except UnicodeError as error:
        raise IsthmusError(
            f"{path}: the file isn't {options.encoding or 'UTF-8'} text ({error}); save it as UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise IsthmusError(f"{path}: the file is truncated or damaged ({error})") from None
    except MissingColumnError as error:
        raise MissingColumnError(f"{path}: {error}", error.column) from None
    except (IsthmusError, OSError, csv.Error) as error:
        raise IsthmusError(f"{path}: {error}") from None


def _as_text(file: Any, options: ReadOptions) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(file, options.encoding or "utf-8-sig", newline="")
    except LookupError:
        raise IsthmusError(f"there is no encoding {options.encoding!r}") from None


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
