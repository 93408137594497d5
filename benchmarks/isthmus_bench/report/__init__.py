"""The results as a table, JSON, Markdown, a chart and a web page."""

import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from isthmus.data.files import atomic_file
from isthmus_bench.report import charts, page, tables
from isthmus_bench.results import Result


def destination(given: Path | None) -> Path:
    """The folder for the reports, made now so that a bad one is found before any work."""
    folder = given or Path("bench-results", datetime.now().strftime("%Y-%m-%d-%H%M%S"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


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
