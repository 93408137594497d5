"""Runs one case: starts every contender, checks that they agree, then times them in turns."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np

from isthmus_bench.case import Case, Inputs
from isthmus_bench.contenders import Contender
from isthmus_bench.job import Job
from isthmus_bench.process import ContenderError, Launcher, Process
from isthmus_bench.results import Result, Row

SETTLE = 0.05
"""Seconds between turns, for the last contender's threads to stop spinning."""


@dataclass(frozen=True)
class Method:
    device: str = "cpu"
    rounds: int = 3
    seconds: float = 0.3  # A turn lasts this long, or one run if that is longer.

    @property
    def allowance(self) -> float:
        """A contender that has been timed for this many seconds sits out the remaining rounds."""
        return self.rounds * max(self.seconds * 2, 8)


class _Entrant:
    """One contender's part in a case."""

    def __init__(
        self, case: Case, inputs: Inputs, contender: Contender, job: Job, launcher: Launcher
    ) -> None:
        self.row, self.job, self._launcher = Row(contender.name, contender.kind), job, launcher
        self._cold, self._units, self._contender = case.cold, inputs.units, contender
        self.seconds_timed = 0.0
        if why := contender.why_missing():
            self.row.status, self.row.note = "missing", why
        else:
            launcher.nursery(contender, job.device)  # So that all the frameworks import side by side.

    @contextmanager
    def may_fail(self) -> Iterator[None]:
        try:
            yield
        except ContenderError as error:
            self.row.status, self.row.note = "failed", str(error)

    def start(self) -> Process:
        self.process = Process(self._contender, self.job, self._launcher)
        return self.process

    def warm_up(self) -> None:
        first = self.process.ask("first")
        self._first_seconds, self.row.peak_bytes = first["seconds"], first["peak"]
        self.row.note = self.process.ask("outputs")["ran"] + self._contender.remark

    def take_turn(self, seconds: float) -> None:
        start = time.perf_counter()
        if self._cold:
            with Process(self._contender, self.job, self._launcher, cold=True) as process:
                process.answer()
                process.ask("first")
                self.row.samples.append(time.perf_counter() - start)
        else:
            turn = self.process.ask("sample", seconds=seconds)
            self.row.samples += [sample / self._units for sample in turn["samples"]]
            self.row.peak_bytes = turn.get("peak", self.row.peak_bytes)
            if self._first_seconds is not None:
                self.row.compile_seconds = max(self._first_seconds - self.row.median * self._units, 0)
        self.seconds_timed += time.perf_counter() - start


def run_case(
    case: Case, method: Method, launcher: Launcher, progress: Callable[[str], object] = lambda _: None
) -> Result:
    if all(contender.why_missing() for contender in case.contenders):  # Its inputs may need that package too.
        rows = [Row(each.name, each.kind, "missing", each.why_missing() or "") for each in case.contenders]
        return Result(case.workload, case.size, "Not run", "call", rows)
    with TemporaryDirectory(prefix="isthmus-bench-") as scratch, ExitStack() as processes:
        progress("preparing the inputs")
        inputs = case.prepare(Path(scratch))
        entrants = _enter(case, inputs, method.device, scratch, launcher)

        def remaining() -> list[_Entrant]:
            return [entrant for entrant in entrants if entrant.row.status == "ok"]

        # They load side by side, and nothing is measured until the last one is idle.
        progress("starting the contenders")
        for entrant in remaining():
            processes.enter_context(entrant.start())
        for entrant in remaining():
            with entrant.may_fail():
                entrant.process.answer()
        for entrant in remaining():
            progress(f"warming up {entrant.row.contender}")
            with entrant.may_fail():
                entrant.warm_up()
        anchor = _check(remaining(), case.tolerance)
        for number in range(method.rounds):
            for entrant in remaining()[:: -1 if number % 2 else 1]:
                if entrant.seconds_timed < method.allowance:
                    progress(f"round {number + 1} of {method.rounds}, {entrant.row.contender}")
                    time.sleep(SETTLE)
                    with entrant.may_fail():
                        entrant.take_turn(method.seconds)
    rows = [entrant.row for entrant in entrants]
    return Result(case.workload, case.size, inputs.description, inputs.unit, rows, anchor)


def _enter(case: Case, inputs: Inputs, device: str, scratch: str, launcher: Launcher) -> list[_Entrant]:
    path = str(Path(scratch, "inputs.npz"))
    arrays: dict[str, Any] = inputs.arrays
    np.savez(path, **arrays)
    return [
        _Entrant(case, inputs, contender, job, launcher)
        for contender in case.contenders
        for settings in [inputs.settings | contender.options]
        for job in [Job(contender.module, case.task, settings, device, path, mkdtemp(dir=scratch))]
    ]


def _check(entrants: list[_Entrant], tolerance: float) -> str | None:
    """Hold every contender to the outputs of the first baseline, and return its name."""
    compared = [entrant for entrant in entrants if entrant.row.kind != "floor"]
    if len(compared) < 2:
        return None
    anchor, *others = sorted(compared, key=lambda entrant: entrant.row.kind != "baseline")
    expected = _load(anchor.job.outputs)
    for entrant in others:
        row, found = entrant.row, difference(_load(entrant.job.outputs), expected)
        row.difference = found if np.isfinite(found) else None
        if found > tolerance:
            row.status, row.note = "disagrees", f"differs from {anchor.row.contender} by {found:.1e}"
    return anchor.row.contender


def _load(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as stored:
        return dict(stored)


def difference(found: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> float:
    """The worst error relative to its array's largest value. Infinite for a NaN, or another name or shape."""
    if {key: each.shape for key, each in found.items()} != {
        key: each.shape for key, each in expected.items()
    }:
        return np.inf
    errors = [
        np.abs(found[key] - wanted.astype(float)).max(initial=0) / (np.abs(wanted).max(initial=0) or 1)
        for key, wanted in expected.items()
    ]
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0))
