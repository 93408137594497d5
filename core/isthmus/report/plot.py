"""Small SVG charts. The page's style sheet colours each mark by its class."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from isthmus.report.markup import Markup, shorten, tag

_MOST_VERTICES = 600


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    whole: bool = False  # Ticks only at whole numbers.

    @classmethod
    def around(cls, title: str, values: ArrayLike, whole: bool = False) -> "Axis":
        """An axis with a little room on each side of these values."""
        low, high = float(np.min(values)), float(np.max(values))
        room = 0.05 * ((high - low) or abs(high) or 1)
        return cls(title, low - room, high + room, whole)

    def ticks(self) -> dict[float, str]:
        """Round values, and their labels."""
        rough = max((self.high - self.low) / 6, self.whole)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        values = [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        return {value: f"{value:.6g}" for value in values}

    def fraction(self, values: ArrayLike) -> np.ndarray:
        return (np.asarray(values, np.float64) - self.low) / (self.high - self.low)


class Plot:
    """Two axes with a grid, on which marks are drawn in the data's units."""

    def __init__(self, x: Axis, y: Axis, width: int, height: int) -> None:
        self.x, self.y, self.width, self.height = x, y, width, height
        self.left = 32 + 7 * max(map(len, y.ticks().values()), default=0)
        self.right, self.top, self.bottom = width - 16, 8, height - 44
        self.marks: list[Markup] = []
        for value, label in x.ticks().items():
            self.line([value, value], [y.low, y.high], "grid")
            self.marks.append(text(float(self._across(value)), self.bottom + 17, label))
        for value, label in y.ticks().items():
            self.line([x.low, x.high], [value, value], "grid")
            self.marks.append(text(self.left - 6, float(self._down(value)) + 4, label, "end"))
        self.marks += [
            text((self.left + self.right) / 2, height - 6, shorten(x.title, 44)),
            text(14, (self.top + self.bottom) / 2, shorten(y.title, 44), turn=-90),
        ]

    def line(self, x: ArrayLike, y: ArrayLike, class_: str) -> None:
        """A line through these points, or through evenly spaced ones if there are very many."""
        points = np.c_[self._across(x), self._down(y)]
        kept = np.linspace(0, len(points) - 1, min(len(points), _MOST_VERTICES)).round().astype(int)
        vertices = " ".join(f"{across:.1f},{down:.1f}" for across, down in points[kept].tolist())
        self.marks.append(tag("polyline", points=vertices, class_=class_))

    def points(self, x: ArrayLike, y: ArrayLike, class_: str, shape: str = "h0") -> None:
        """A mark at each point. `shape` is a relative SVG path; the default is a dot."""
        pairs = np.c_[self._across(x), self._down(y)].tolist()
        marks = (tag("path", d=f"M{across:.1f} {down:.1f}{shape}") for across, down in pairs)
        self.marks.append(tag("g", *marks, class_=class_))

    def figure(self, caption: str, legend: Mapping[str, str], target: str = "") -> Markup:
        return figure(caption, svg(caption, self.width, self.height, *self.marks), legend, target)

    def _across(self, values: ArrayLike) -> np.ndarray:
        return self.left + (self.right - self.left) * self.x.fraction(values)

    def _down(self, values: ArrayLike) -> np.ndarray:
        return self.bottom - (self.bottom - self.top) * self.y.fraction(values)


def svg(description: str, width: float, height: float, *marks: str) -> Markup:
    box = f"0 0 {width} {height}"
    return tag("svg", *marks, viewBox=box, width=width, role="img", aria_label=description, class_="chart")


def text(x: float, y: float, words: str, anchor: str = "middle", turn: int = 0, class_: str = "") -> Markup:
    place = f"translate({x:.1f} {y:.1f}) rotate({turn})"
    return tag("text", words, transform=place, text_anchor=anchor, class_=class_)


def figure(caption: str, chart: Markup, legend: Mapping[str, str], target: str = "") -> Markup:
    """`legend` says what each class of mark stands for."""
    keys = (tag("span", meaning, class_=f"key {class_}") for class_, meaning in legend.items())
    heading = tag("figcaption", caption, tag("span", shorten(target, 100)))
    return tag("figure", heading, chart, tag("p", *keys, class_="legend"))
