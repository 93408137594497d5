"""The cells of the tables, and their layout as plain text and as Markdown."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from isthmus_bench.results import Result, Row


class Table(NamedTuple):
    header: Sequence[str]
    rows: list[list[str]]
    numeric: range  # The columns that are aligned to the right.


def duration(seconds: float) -> str:
    unit, scale = next((each for each in (("s", 1), ("ms", 1e3)) if seconds * each[1] >= 0.9995), ("µs", 1e6))
    return f"{_figure(seconds * scale)} {unit}"


def ratio(value: float | None) -> str:
    return "" if value is None else f"{_figure(value) if value >= 1 else f'{value:.2f}'}×"


def _figure(value: float) -> str:
    """Three significant digits, and no exponent."""
    return f"{value:,.{2 if value < 9.995 else 1 if value < 99.95 else 0}f}"


def caption(result: Result) -> str:
    anchor = result.checked_against
    checked = f"Outputs checked against {anchor}." if anchor else "No second contender to check against."
    return f"{result.description}. {checked}"


def details(result: Result) -> Table:
    def cells(row: Row) -> list[str]:
        if row.status != "ok":
            return [row.contender, row.status, "", "", "", "", "", row.note]
        low, high = row.quartiles
        return [
            row.contender,
            duration(row.median),
            f"±{(high - low) / 2 / row.median:.0%}" if len(row.samples) > 1 else "1 run",
            ratio(result.speedup(row)),
            "" if row.compile_seconds is None else f"{row.compile_seconds:.1f} s",
            "" if row.peak_bytes is None else f"{row.peak_bytes / 1e6:,.0f} MB",
            ratio(result.memory_ratio(row)),
            row.note,
        ]

    header = (
        "Contender",
        f"Per {result.unit}",
        "Spread",
        "Speed-up",
        "Compile",
        "Peak",
        "Memory",
        "What ran",
    )
    return Table(header, [cells(row) for row in result.rows], range(1, 7))


def headliners(result: Result) -> list[Row]:
    """The rows of Isthmus as it runs by default."""
    return [row for row in result.timed("isthmus") if not row.contender.endswith(("-portable", "-module"))]


def summary(results: Sequence[Result]) -> Table:
    rows = [
        [
            result.title,
            fastest.contender,
            row.contender,
            duration(fastest.median),
            duration(row.median),
            ratio(result.speedup(row)),
            ratio(result.memory_ratio(row)),
        ]
        for result in results
        if (fastest := result.fastest_baseline)
        for row in headliners(result)
    ]
    header = ("Case", "Fastest baseline", "Isthmus", "Baseline's time", "Our time", "Speed-up", "Memory")
    return Table(header, rows, range(3, 7))


def facts(machine: dict[str, Any]) -> list[str]:
    hardware = f"{machine['processor']}, {machine['cores']} cores, {machine['system']}"
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return [
        f"{hardware}; device {machine['device']}; {machine['date']}.",
        f"{versions}.",
        "Speed-up is the fastest baseline's median time over the row's. Memory is the row's peak, above "
        "imports and data, over the leanest baseline's. Spread is half the interquartile range.",
    ]


def plain(table: Table) -> str:
    lines = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    def aligned(index: int, cell: str) -> str:
        return cell.rjust(widths[index]) if index in table.numeric else cell.ljust(widths[index])

    return "\n".join("  ".join(aligned(*each) for each in enumerate(line)).rstrip() for line in lines)


def markdown(results: Sequence[Result], machine: dict[str, Any]) -> str:
    blocks = [*map(_escape, facts(machine)), _markdown_table(summary(results))]
    for result in results:
        blocks += [f"### {_escape(result.title)}", _escape(caption(result)), _markdown_table(details(result))]
    return "\n\n".join(blocks) + "\n"


def _markdown_table(table: Table) -> str:
    rule = ["---:" if index in table.numeric else "---" for index in range(len(table.header))]
    header, *rows = ([_escape(cell) for cell in line] for line in (table.header, *table.rows))
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *rows))


def _escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))
