"""Results, as text and as JSON."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from math import isfinite
from typing import Any, Literal

import numpy as np

Status = Literal["passed", "failed", "unsupported"]

_MOST_LINES = 24


@dataclass(frozen=True)
class Result:
    check: str
    backend: str
    device: str
    path: str  # "fused", "portable", or "fallback" where fused kernels were on but none ran.
    kernels: list[str]
    status: Status
    error: float  # The largest, relative to the largest value of its array.
    share_of_tolerance: float
    cases: list[str]  # Those that ran. In a failure, the last is the one that failed.
    detail: str
    failing_input: str

    def explain(self) -> str:
        case = f', case "{self.cases[-1]}"' if self.cases else ""
        heading = f"{self.check} failed on {self.backend} ({self.path} path){case}:"
        return "\n".join([heading, textwrap.indent(f"{self.detail}\n{self.failing_input}".strip(), "  ")])

    def rerun(self) -> str:
        """The command for this check alone. Its inputs are seeded, so they are the same again."""
        return shlex.join(["isthmus", "conform", self.backend, "--device", self.device, "--only", self.check])


@dataclass(frozen=True)
class Report:
    results: list[Result]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.status == "failed"]

    def counts(self) -> dict[str, int]:
        found = Counter(result.status for result in self.results)
        return {status: found[status] for status in ("passed", "failed", "unsupported")}

    def to_json(self) -> dict[str, Any]:
        """JSON has no infinity, so the error of a wrong NaN is null."""
        results = [
            {
                key: None if isinstance(v, float) and not isfinite(v) else v
                for key, v in asdict(result).items()
            }
            | {"rerun": result.rerun()}
            for result in self.results
        ]
        return self.counts() | {"results": results}

    def __str__(self) -> str:
        rows = [("check", "backend", "path", "result", "cases", "error", "of tolerance")]
        for each in self.results:
            measured = str(len(each.cases)), f"{each.error:.1e}", f"{each.share_of_tolerance:.2g}"
            figures = ("", "", "") if each.status == "unsupported" else measured
            rows.append((each.check, each.backend, each.path, each.status, *figures))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        reasons = dict.fromkeys(each.detail for each in self.results if each.status == "unsupported")
        summary = [f"unsupported: {reason}" for reason in reasons]
        summary.append(", ".join(f"{count} {status}" for status, count in self.counts().items()))
        return "\n".join([*table, "", *summary])


def describe(inputs: Mapping[str, Any]) -> str:
    """Small arrays in full, and large ones by shape. A model's many weights are cut short."""
    lines = [line for name, value in inputs.items() for line in _lines(name, value)]
    rest = len(lines) - _MOST_LINES
    return "\n".join(lines[:_MOST_LINES] + [f"and {rest} more"] * (rest > 0))


def _lines(name: str, value: Any) -> list[str]:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return [line for key, item in value.items() for line in _lines(f"{name}.{key}", item)]
    if isinstance(value, tuple | list) and not all(map(np.isscalar, value)):
        return [line for index, item in enumerate(value) for line in _lines(f"{name}[{index}]", item)]
    if not isinstance(value, np.ndarray):
        return [] if callable(value) else [f"{name} = {value!r}"]
    if not 0 < value.size <= 64:
        return [f"{name}: {value.dtype}{list(value.shape)}"]
    return [f"{name} = {' '.join(np.array2string(value, separator=', ', precision=4).split())}"]
