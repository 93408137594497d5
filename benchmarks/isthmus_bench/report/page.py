"""The report as one web page that loads nothing else."""

from collections.abc import Sequence
from html import escape
from typing import Any

from isthmus_bench.report import charts, tables
from isthmus_bench.results import Result

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Isthmus benchmarks</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2933; background: #fff;
       max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.5rem 0 0 }
p { color: #52606d; margin: .3rem 0 }
svg { max-width: 100%; height: auto; margin: 1rem 0 }
div { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; width: 100% }
th, td { padding: .25rem .6rem; text-align: left; border-bottom: 1px solid #dde2e7; white-space: nowrap }
td:last-child:not(.figure) { white-space: normal }
.figure { text-align: right; font-variant-numeric: tabular-nums }
</style>
<h1>Isthmus benchmarks</h1>"""


def render(results: Sequence[Result], machine: dict[str, Any]) -> str:
    parts = [_HEAD, *(f"<p>{escape(fact)}</p>" for fact in tables.facts(machine))]
    if (summary := tables.summary(results)).rows:
        parts += [charts.speedups(results), _table(summary)]
    for result in results:
        parts += [f"<h2>{escape(result.title)}</h2>", f"<p>{escape(tables.caption(result))}</p>"]
        parts += [charts.times(result), _table(tables.details(result))]
    return "\n".join(parts) + "\n</html>\n"


def _table(table: tables.Table) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        opening = [f'{tag} class="figure"' if index in table.numeric else tag for index in range(len(cells))]
        return "".join(f"<{start}>{escape(cell)}</{tag}>" for start, cell in zip(opening, cells, strict=True))

    lines = [line("th", table.header), *(line("td", row) for row in table.rows)]
    return "<div><table>\n" + "".join(f"<tr>{each}</tr>\n" for each in lines) + "</table></div>"
