"""HTML and SVG in which every string is text, unless it was built here."""

from collections.abc import Iterable, Sequence
from html import escape


class Markup(str):
    """A string that is already HTML."""


def join(parts: Iterable[str]) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else escape(part) for part in parts))


def tag(name: str, *children: str, **attributes: str | float) -> Markup:
    """An element. `class_` and `text_anchor` name the attributes `class` and `text-anchor`."""
    listed = ""
    for key, value in attributes.items():
        text = escape(value) if isinstance(value, str) else f"{value:.5g}"
        listed += f' {key.rstrip("_").replace("_", "-")}="{text}"'
    return Markup(f"<{name}{listed}>{join(children)}</{name}>")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], class_: str = "") -> Markup:
    head = tag("tr", *(tag("th", cell) for cell in header))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", head, *body, class_=class_), class_="scroll")


def note(*sentences: str) -> Markup:
    """Small print, from those sentences that aren't empty."""
    return tag("p", " ".join(filter(None, sentences)), class_="note")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
