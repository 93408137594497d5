"""Bar charts as SVG that needs no script, font or style sheet."""

import math
from collections.abc import Sequence
from html import escape
from itertools import chain

from isthmus_bench.report.tables import duration, headliners, ratio
from isthmus_bench.results import Result

WIDTH, LEFT, PLOT, LINE = 820, 270, 470, 20
PANEL, TOP = WIDTH // 2, 68
INK, GRID = "#1f2933", "#dde2e7"
KIND_COLOURS = {"isthmus": "#0b7a75", "baseline": "#9aa5b1", "floor": "#d9c7a0"}
BACKEND_COLOURS = {"isthmus-pyg": "#c9501a", "isthmus-jax": "#3b6fc4"}

_Line = tuple[str, dict[str, float]]
"""A label and each contender's speed-up. A heading has none."""


def times(result: Result) -> str:
    """Each contender's median, fastest first, with a line across its quartiles."""
    rows = sorted(result.timed(), key=lambda row: row.median)
    scale = PLOT / max((row.quartiles[1] for row in rows), default=1)
    marks = []
    for index, row in enumerate(rows):
        y = 16 + index * LINE
        low, high = (LEFT + quartile * scale for quartile in row.quartiles)
        marks += [
            _text(LEFT - 10, y, row.contender, "end"),
            _bar(LEFT, LEFT + row.median * scale, y, KIND_COLOURS[row.kind]),
            _line(low, y, high, y, INK),
            _text(high + 6, y, duration(row.median)),
        ]
    return _svg(f"{result.title}: time per {result.unit}", 12 + len(rows) * LINE, marks)


def speedups(results: Sequence[Result]) -> str:
    """Isthmus against the fastest baseline, a line for each case, on a log scale. A loss points left."""
    groups: dict[str, list[_Line]] = {}
    for result in results:
        if result.fastest_baseline and (rows := headliners(result)):
            line = result.size, {row.contender: result.speedup(row) or 1 for row in rows}
            groups.setdefault(result.workload, [(result.workload, {})]).append(line)
    values = [each for group in groups.values() for _, bars in group for each in bars.items()]
    doublings = [math.log2(value) for _, value in values]
    powers = range(math.floor(min([0, *doublings])), math.ceil(max([1, *doublings])) + 1)

    title = "Speed-up over the fastest baseline"
    marks = [_text(10, 18, title, weight="bold")]
    for index, name in enumerate(dict(values)):
        left = PANEL + 10 + index * 120
        marks += [_bar(left, left + 14, 18, _colour(name)), _text(left + 20, 18, name)]
    # Whole workloads go to two panels, split where the taller is shortest.
    ordered = list(groups.values())
    splits = [([*chain(*ordered[:cut])], [*chain(*ordered[cut:])]) for cut in range(len(ordered), -1, -1)]
    panels = min(splits, key=lambda split: max(map(len, split)))
    for index, lines in enumerate(panels):
        marks += _panel(lines, index * PANEL, powers) if lines else []
    return _svg(title, TOP + max(map(len, panels)) * LINE, marks)


def _panel(lines: list[_Line], left: float, powers: range) -> list[str]:
    def position(value: float) -> float:
        return left + 175 + 125 * (math.log2(value) - powers[0]) / (len(powers) - 1)

    marks = []
    for power in powers:
        x = position(2.0**power)
        marks.append(_line(x, TOP - 12, x, TOP - 10 + len(lines) * LINE, GRID if power else INK))
        if power % math.ceil(len(powers) / 4) == 0:
            marks.append(_text(x, TOP - 21, f"{2.0**power:g}×", "middle"))
    for index, (label, bars) in enumerate(lines):
        y = TOP + index * LINE
        marks.append(_text(left + 20, y, label) if bars else _text(left + 10, y, label, weight="bold"))
        for place, (name, value) in enumerate(bars.items()):
            start, end = sorted((position(1), position(value)))
            middle = y + 7 * (place - (len(bars) - 1) / 2)
            marks.append(_bar(start, end, middle, _colour(name), 7))
            marks.append(_text(left + 348 + 48 * place, y, ratio(value), "end", colour=_colour(name)))
    return marks


def _colour(contender: str) -> str:
    return BACKEND_COLOURS.get(contender, KIND_COLOURS["isthmus"])


def _svg(title: str, height: float, marks: list[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">\n'
        f'<title>{escape(title)}</title>\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(marks)
        + "\n</svg>\n"
    )


def _text(
    x: float, y: float, text: str, anchor: str = "start", weight: str = "normal", colour: str = INK
) -> str:
    style = f'text-anchor="{anchor}" font-weight="{weight}" fill="{colour}"'
    return f'<text x="{x:.1f}" y="{y + 4.5:.1f}" {style}>{escape(text)}</text>'


def _bar(start: float, end: float, y: float, colour: str, height: int = 14) -> str:
    size = f'width="{max(end - start, 1):.1f}" height="{height}"'
    return f'<rect x="{start:.1f}" y="{y - height / 2}" {size} fill="{colour}"/>'


def _line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}"/>'
