"""The two formats made for molecules: a SMILES on each line, and SDF."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import IO

from isthmus.data.options import ReadOptions
from isthmus.data.records import Records, distinct_names
from isthmus.data.sheets import names_smiles, table_records
from isthmus.errors import IsthmusError

_SMILES_AND_REST = re.compile(r"\s*(\S+(?: \|[^|]*\|)?)\s*(.*)")  # The bars hold CXSMILES' extension.
_PROPERTY = re.compile(r"^>[^<\n]*<(.*)>.*\n((?:.*\S.*\n)*)", re.MULTILINE)
_COUNTS = re.compile(r"^[ \d]{6}.*V[23]000\s*$", re.MULTILINE)


def read_smi(name: str, file: IO[str], options: ReadOptions) -> Records:
    """Lines of a SMILES and then a name, or the columns that a header names. `#` starts a comment line."""
    lines = (line.rstrip("\r\n") for line in file if line.strip())
    first = next((line for line in lines if line[0] != "#" or line[1:7].lower() == "smiles"), "")
    rest = (line for line in lines if line[0] != "#")
    tabs = "\t" in first
    header = first.split("\t" if tabs else None)
    if any(names_smiles(cell, options) or names_smiles(cell, ReadOptions()) for cell in header):
        rows = (line.split("\t") if tabs else line.split(None, len(header) - 1) for line in rest)
        return table_records(name, chain([header], rows), options)
    if not first:
        raise IsthmusError("the file is empty")
    names = ["smiles", "name", *(f"column {number}" for number in range(3, first.strip().count("\t") + 2))]

    def record(line: str) -> tuple[str, list[str]]:
        smiles, others = ("", line[1:]) if line[0] == "\t" else _SMILES_AND_REST.findall(line.strip())[0]
        return smiles, [smiles, *others.split("\t", len(names) - 2), *[""] * len(names)][: len(names)]

    return Records(name, names, map(record, chain([first], rest)), ("smiles", "name"))


def read_sdf(name: str, file: IO[str], options: ReadOptions) -> Records:
    """A record's cells are its title and its properties, which are kept even if RDKit rejects it."""
    # Any record may bring a new property, so finding the columns takes a pass of its own.
    names = list({key: None for *_, properties in _sdf_records(file) for key in properties})
    file.seek(0)
    rows = (
        (block, [title, *(properties.get(key, "") for key in names)])
        for block, title, properties in _sdf_records(file)
    )
    title = distinct_names([*names, "title" if "name" in map(str.lower, names) else "name"])[-1]
    return Records(name, [title, *names], rows, (title,), molblocks=True)


def _sdf_records(file: IO[str]) -> Iterator[tuple[str, str, dict[str, str]]]:
    lines: list[str] = []
    for line in chain(file, ["$$$$"]):
        if not line.startswith("$$$$"):
            lines.append(line.rstrip("\r\n"))
            continue
        text, lines = "\n".join(lines) + "\n", []
        if text.strip():
            block, end, data = text.partition("\nM  END")
            if counts := _COUNTS.search(block):
                # Three lines come before the counts, however many blank ones an editor has added or lost.
                head = ["", "", "", *block[: counts.start()].split("\n")][-4:]
                block = "\n".join(head) + block[counts.start() :]
            properties = {key: value.rstrip("\n") for key, value in _PROPERTY.findall(data)}
            yield f"{block}{end}\n", block.partition("\n")[0], properties
