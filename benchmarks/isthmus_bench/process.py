"""The runner's handle on one contender's process."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from isthmus_bench.contenders import Contender
from isthmus_bench.job import Job
from isthmus_bench.nursery import Fork, Nursery

PATIENCE = 1800
"""Seconds that a contender may take over one request before it is given up on."""


class ContenderError(Exception):
    """A contender's process ended before it answered."""


class Launcher:
    """What the processes of all cases share."""

    def __init__(self) -> None:
        self._nurseries: dict[str, Nursery] = {}
        # Another interpreter gets this package alone: our other packages would shadow its own.
        self._alone, package = TemporaryDirectory(prefix="isthmus-bench-"), Path(__file__).parent
        shutil.copytree(package, Path(self._alone.name, package.name))

    def environment(self, contender: Contender) -> dict[str, str]:
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("MALLOC_")}
        path = {"PYTHONPATH": self._alone.name} if contender.python else {}
        # With a safe path, a script in the user's folder can't stand in for a library.
        return inherited | {"PYTHONSAFEPATH": "1"} | contender.environment | path

    def nursery(self, contender: Contender, device: str) -> Nursery | None:
        """None where a framework can't be trusted to survive a fork."""
        if device != "cpu" or sys.platform != "linux":
            return None
        python, packages = contender.python or sys.executable, contender.frameworks
        if (key := repr((python, contender.environment, packages))) not in self._nurseries:
            self._nurseries[key] = Nursery(python, self.environment(contender), packages)
        return self._nurseries[key]

    def close(self) -> None:
        for nursery in self._nurseries.values():
            nursery.close()
        self._alone.cleanup()


class Process:
    """It starts on its job at once. The first `answer` comes when it has imported and loaded everything."""

    def __init__(self, contender: Contender, job: Job, launcher: Launcher, cold: bool = False) -> None:
        self._log = Path(job.folder, "log.txt")
        self._process: Any
        with self._log.open("w") as log:
            if not cold and (nursery := launcher.nursery(contender, job.device)):
                self._process = Fork(nursery, log)
            else:
                self._process = subprocess.Popen(
                    [contender.python or sys.executable, "-m", "isthmus_bench.worker"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=launcher.environment(contender),
                    text=True,
                )
        self._send(asdict(job))

    def ask(self, do: str, **arguments: Any) -> dict[str, Any]:
        self._send({"do": do, **arguments})
        return self.answer()

    def answer(self) -> dict[str, Any]:
        watchdog = threading.Timer(PATIENCE, self._process.terminate)
        watchdog.start()
        try:
            line = self._process.stdout.readline()
        finally:
            watchdog.cancel()
        if not line:
            raise ContenderError(self._cause_of_death())
        return json.loads(line)

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, message: dict[str, Any]) -> None:
        with suppress(BrokenPipeError):  # `answer` then says why.
            print(json.dumps(message), file=self._process.stdin, flush=True)

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        if status < 0:
            name = signal.Signals(-status).name
            usual = {"SIGKILL": "killed, most likely for lack of memory", "SIGTERM": "stopped or timed out"}
            return usual.get(name, f"crashed with {name}")
        lines = self._log.read_text(errors="replace").splitlines()
        frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
        # The exception is the first line that isn't indented after the traceback's last frame.
        tail = lines[frames[-1] :] if frames else lines[-1:]
        return next((line for line in tail if line[:1].strip()), f"exited with status {status}")
