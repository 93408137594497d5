"""Running RDKit, which holds the GIL, on every core.

Each worker is a fresh interpreter on a pipe. Unlike those of `multiprocessing`, it neither forks a process
that has JAX's or torch's threads nor imports the user's script, and it ends when its parent is killed.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from isthmus.data.threads import thread_count
from isthmus.errors import IsthmusError


class Workers:
    """A pool whose processes start only when there is work for them."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(thread_count())
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._threads.submit(self._call, function, arguments)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes.values():
            with suppress(BrokenPipeError), process:
                process.kill()

    def _call(self, *job: Any) -> Any:
        thread = threading.get_ident()
        if thread not in self._processes:
            self._processes[thread] = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the parent alone.
            )
        process: Any = self._processes[thread]
        try:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise IsthmusError(f"a process that reads molecules died with status {process.wait()}") from None


def serve() -> None:
    """Answer jobs until the parent closes the pipes."""
    with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError), open(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # Whatever a library prints must stay out of the answers.
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(function(*arguments), answers)
            answers.flush()
