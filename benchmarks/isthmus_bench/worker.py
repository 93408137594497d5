"""One contender's process. It answers each JSON line on standard input with one on standard output."""

import json
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from isthmus_bench import memory
from isthmus_bench.job import Job, Task

BULKY = 2**30
"""Idle contenders give back what they hold above this many bytes, so that all of them fit at once."""


class Session:
    """Each public method is a request."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._task = _task_of(job)
        self._released = False

    def first(self) -> dict[str, Any]:
        """The first run, which compiles."""
        self._peak = memory.Peak(self._job.device)
        start = time.perf_counter()
        self._result = (self._task.rehearsal or self._task.run)()
        seconds = time.perf_counter() - start
        return {"seconds": None if self._task.rehearsal else seconds, "peak": self._peak_bytes()}

    def outputs(self) -> dict[str, Any]:
        """Save the first run's outputs, and say what ran."""
        task = self._task
        if changes := self._job.settings.get("checked with"):  # The timed work has random dropout.
            task = _task_of(replace(self._job, settings=self._job.settings | changes))
            self._result = task.run()
        outputs: dict[str, Any] = dict(task.outputs(self._result))
        np.savez(self._job.outputs, **outputs)
        del self._result, outputs, task
        self._rest()
        return {"ran": self._task.ran if isinstance(self._task.ran, str) else self._task.ran()}

    def sample(self, seconds: float) -> dict[str, Any]:
        """Time runs until `seconds` have passed."""
        if self._released:
            self._task.run()  # Takes the pages back, as a process that never rested would have them.
        samples: list[float] = []
        total = 0.0
        while not samples or total < seconds:
            start = time.perf_counter()
            self._task.run()
            samples.append(time.perf_counter() - start)
            total += samples[-1]
        answer: dict[str, Any] = {"peak": self._peak_bytes()} if self._task.rehearsal else {}
        self._rest()
        return answer | {"samples": samples}

    def _peak_bytes(self) -> int | None:
        own = self._peak.bytes()
        return own + self._task.workers() if own is not None and self._job.device == "cpu" else own

    def _rest(self) -> None:
        self._released = False
        if (held := memory.resident()) > BULKY:
            memory.release()
            self._released = held - memory.resident() > BULKY / 4


def _task_of(job: Job) -> Task:
    return getattr(import_module(job.module), job.task)(job)


def answers(requests: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    session = Session(Job(**next(requests)))
    yield {}
    for request in requests:
        yield getattr(session, request.pop("do"))(**request)


def main() -> None:
    # Libraries print, so the answers take standard output for themselves and the rest goes to the log.
    with os.fdopen(os.dup(1), "w") as channel:
        os.dup2(2, 1)
        for answer in answers(map(json.loads, sys.stdin)):
            print(json.dumps(answer), file=channel, flush=True)


if __name__ == "__main__":
    main()
