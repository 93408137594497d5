"""Bar charts as SVG that needs no script, font or style sheet."""

import math
from collections.abc import Sequence
from html import escape

from isthmus_bench.report.tables import duration, headliners, ratio
from isthmus_bench.results import Result

WIDTH, LEFT, PLOT, LINE = 820, 270, 470, 20
INK, GRID = "#1f2933", "#dde2e7"
KIND_COLOURS = {"isthmus": "#0b7a75", "baseline": "#9aa5b1", "floor": "#d9c7a0"}
BACKEND_COLOURS = {"isthmus-pyg": "#e0662b", "isthmus-jax": "#3b6fc4"}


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
    """Isthmus against the fastest baseline of each case, on a log scale. A loss points left."""
    groups = [
        (result.title, [(row.contender, result.speedup(row) or 1) for row in headliners(result)])
        for result in results
        if result.fastest_baseline and headliners(result)
    ]
    doublings = [math.log2(value) for _, bars in groups for _, value in bars]
    least, most = math.floor(min([0, *doublings])), math.ceil(max([1, *doublings]))

    def position(value: float) -> float:
        return LEFT + PLOT * (math.log2(value) - least) / (most - least)

    title = "Speed-up over the fastest baseline"
    colours = {
        name: BACKEND_COLOURS.get(name, KIND_COLOURS["isthmus"]) for _, bars in groups for name, _ in bars
    }
    marks, y = [_text(LEFT, 18, title, weight="bold")], 84
    for index, (name, colour) in enumerate(colours.items()):
        left = LEFT + index * 130
        marks += [_bar(left, left + 14, 40, colour), _text(left + 20, 40, name)]
    bottom = y - 14 + sum(len(bars) * 16 + 10 for _, bars in groups)
    for power in range(least, most + 1):
        x = position(2.0**power)
        marks.append(_line(x, y - 12, x, bottom, GRID if power else INK))
        if power % math.ceil((most - least) / 9) == 0:
            marks.append(_text(x, y - 21, f"{2.0**power:g}×", "middle"))
    for label, bars in groups:
        marks.append(_text(LEFT - 10, y + (len(bars) - 1) * 8, label, "end"))
        for name, value in bars:
            start, end = sorted((position(1), position(value)))
            marks += [_bar(start, end, y, colours[name]), _text(end + 6, y, ratio(value))]
            y += 16
        y += 10
    return _svg(title, bottom + 10, marks)


def _svg(title: str, height: float, marks: list[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">\n'
        f'<title>{escape(title)}</title>\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(marks)
        + "\n</svg>\n"
    )


def _text(x: float, y: float, text: str, anchor: str = "start", weight: str = "normal") -> str:
    style = f'text-anchor="{anchor}" font-weight="{weight}"'
    return f'<text x="{x:.1f}" y="{y + 4.5:.1f}" {style}>{escape(text)}</text>'


def _bar(start: float, end: float, y: float, colour: str) -> str:
    return (
        f'<rect x="{start:.1f}" y="{y - 7}" width="{max(end - start, 1):.1f}" height="14" fill="{colour}"/>'
    )


def _line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}"/>'
