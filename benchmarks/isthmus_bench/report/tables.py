"""The cells of the tables, and their layout as plain text and as Markdown."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from isthmus_bench.contenders import VARIANTS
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
    if not (anchor := result.checked_against) and not result.timed():
        return f"{result.description}."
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
            _megabytes(row.peak_bytes),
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
    return [row for row in result.timed("isthmus") if not row.contender.endswith(VARIANTS)]


def summary(results: Sequence[Result]) -> Table:
    """A line for each case, with a column for each backend. Work that uses neither goes in the first."""
    names = _backend_columns(results)

    def line(result: Result) -> list[str]:
        ours, fastest = headliners(result), result.fastest_baseline
        cells = dict.fromkeys(names, "")
        for row in ours:
            speedup = result.speedup(row)
            gain = f" ({ratio(speedup)})" if speedup else ""
            cells[row.contender if row.contender in names else names[0]] = duration(row.median) + gain
        peaks = [row.peak_bytes for row in result.timed("baseline") if row.peak_bytes is not None]
        return [
            result.title,
            result.unit,
            fastest.contender if fastest else "",
            duration(fastest.median) if fastest else "",
            *cells.values(),
            " / ".join(_megabytes(row.peak_bytes) for row in ours if row.peak_bytes is not None),
            _megabytes(min(peaks, default=None)),
        ]

    header = ("Case", "Per", "Fastest baseline", "Its time", *names, "Our peak", "Leanest baseline's")
    return Table(header, [line(result) for result in results if headliners(result)], range(3, len(header)))


def _backend_columns(results: Sequence[Result]) -> list[str]:
    names = dict.fromkeys(row.contender for result in results for row in headliners(result))
    return [name for name in names if name != "isthmus"] or ["isthmus"]


def others(results: Sequence[Result]) -> Table:
    """A line for each case, with what the summary leaves out, except who is missing."""

    def line(result: Result) -> list[str]:
        shown = [*headliners(result), result.fastest_baseline] if headliners(result) else []
        rest = [
            f"{row.contender} {duration(row.median) if row.status == 'ok' else f'{row.status} ({row.note})'}"
            for row in result.rows
            if row not in shown and row.status != "missing"
        ]
        return [result.title, result.description, ", ".join(rest)]

    return Table(("Case", "The work", "The other contenders"), list(map(line, results)), range(0))


def _megabytes(size: int | None) -> str:
    return "" if size is None else f"{size / 1e6:,.0f} MB"


def facts(machine: dict[str, Any]) -> list[str]:
    hardware = f"{machine['processor']}, {machine['cores']} cores, {machine['system']}"
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    settings = "".join(f"; {key}={value}" for key, value in machine["environment"].items())
    return [
        f"{hardware}; device {machine['device']}{settings}; {machine['date']}.",
        f"{versions}.",
        "Times are medians. A speed-up is the fastest baseline's time over another, so below 1× is a loss. "
        "Peak memory is above imports and data.",
    ]


def plain(table: Table) -> str:
    lines = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    def aligned(index: int, cell: str) -> str:
        return cell.rjust(widths[index]) if index in table.numeric else cell.ljust(widths[index])

    return "\n".join("  ".join(aligned(*each) for each in enumerate(line)).rstrip() for line in lines)


def markdown(results: Sequence[Result], machine: dict[str, Any]) -> str:
    absent = dict.fromkeys(row.note for each in results for row in each.rows if row.status == "missing")
    blocks = [*map(_escape, facts(machine)), *map(_markdown_table, (summary(results), others(results)))]
    blocks += [_escape(f"Left out: {'; '.join(absent)}.")] if absent else []
    return "\n\n".join(blocks) + "\n"


def _markdown_table(table: Table) -> str:
    rule = ["---:" if index in table.numeric else "---" for index in range(len(table.header))]
    header, *rows = ([_escape(cell) for cell in line] for line in (table.header, *table.rows))
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *rows))


def _escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))
