"""What was measured, and the ratios that follow from it."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

import numpy as np

from isthmus_bench.contenders import Kind

Status = Literal["ok", "missing", "failed", "disagrees"]


@dataclass
class Row:
    contender: str
    kind: Kind
    status: Status = "ok"
    note: str = ""  # What ran, or why it didn't.
    difference: float | None = None  # From the outputs of `Result.checked_against`.
    samples: list[float] = field(default_factory=list)  # Seconds a unit.
    compile_seconds: float | None = None
    peak_bytes: int | None = None

    @property
    def median(self) -> float:
        return float(np.median(self.samples))

    @property
    def quartiles(self) -> tuple[float, float]:
        low, high = np.percentile(self.samples, [25, 75])
        return float(low), float(high)


@dataclass
class Result:
    workload: str
    size: str
    description: str
    unit: str
    rows: list[Row]
    checked_against: str | None = None

    @property
    def title(self) -> str:
        return f"{self.workload} {self.size}"

    @property
    def sound(self) -> bool:
        """All outputs agreed, Isthmus didn't fail, and something was timed unless nothing is installed."""
        faults = [
            row.status == "disagrees" or (row.status, row.kind) == ("failed", "isthmus") for row in self.rows
        ]
        absent = all(row.status == "missing" for row in self.rows)
        return (absent or bool(self.timed())) and not any(faults)

    def timed(self, kind: Kind | None = None) -> list[Row]:
        return [row for row in self.rows if row.status == "ok" and kind in (None, row.kind)]

    @property
    def fastest_baseline(self) -> Row | None:
        return min(self.timed("baseline"), key=lambda row: row.median, default=None)

    def speedup(self, row: Row) -> float | None:
        """The fastest baseline's time over this row's."""
        fastest = self.fastest_baseline
        return fastest.median / row.median if fastest and row.status == "ok" else None

    def memory_ratio(self, row: Row) -> float | None:
        """This row's peak over the leanest baseline's."""
        peaks = [each.peak_bytes for each in self.timed("baseline") if each.peak_bytes is not None]
        if row.status != "ok" or row.peak_bytes is None or not min(peaks, default=0):
            return None
        return row.peak_bytes / min(peaks)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Result":
        def made(kind: Any, values: dict[str, Any]) -> Any:
            return kind(**{each.name: values[each.name] for each in fields(kind)})

        return made(cls, stored | {"rows": [made(Row, row) for row in stored["rows"]]})

    def to_json(self) -> dict[str, Any]:
        def figures(row: Row) -> dict[str, Any]:
            times = {"median": row.median, "quartiles": row.quartiles} if row.status == "ok" else {}
            return (
                asdict(row) | times | {"speedup": self.speedup(row), "memory_ratio": self.memory_ratio(row)}
            )

        fastest = self.fastest_baseline
        rows = [figures(row) for row in self.rows]
        return asdict(self) | {"fastest_baseline": fastest and fastest.contender, "rows": rows}
