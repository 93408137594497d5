"""The results as a table, JSON, Markdown, a chart and a web page."""

import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from isthmus.data.files import atomic_file
from isthmus.errors import IsthmusError
from isthmus_bench.report import charts, page, tables
from isthmus_bench.results import Result


def destination(given: Path | None) -> Path:
    """The folder for the reports, made now so that a bad one is found before any work."""
    folder = given or Path("bench-results", datetime.now().strftime("%Y-%m-%d-%H%M%S"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def read(folder: Path, machine: dict[str, Any]) -> list[Result]:
    """The results that are already in the folder, which must have been measured in the same way."""
    if not (file := folder / "results.json").exists():
        return []
    try:
        document = json.loads(file.read_text(encoding="utf-8"))
        changed = [key for key in machine if key != "date" and document["machine"][key] != machine[key]]
        results = [Result.from_json(each) for each in document["results"]]
    except (ValueError, KeyError, TypeError):
        raise IsthmusError(f"--keep: {file} is not a report of isthmus bench") from None
    if changed:
        raise IsthmusError(f"--keep: the results in {folder} differ from this run in {', '.join(changed)}")
    return results


def write(folder: Path, results: Sequence[Result], machine: dict[str, Any]) -> None:
    document = {"machine": machine, "results": [result.to_json() for result in results]}
    files = {
        "results.json": json.dumps(document, indent=1),
        "results.md": tables.markdown(results, machine),
        "speedup.svg": charts.speedups(results),
        "report.html": page.render(results, machine),
    }
    for name, text in files.items():
        with atomic_file(folder / name) as draft:
            draft.write_text(text, encoding="utf-8")
