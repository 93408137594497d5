"""Starts contenders without importing their frameworks again, which would take longer than most cases.

A nursery is a process that has imported a framework and has run nothing. Each contender is a fork of it.
"""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import IO, Any


class Nursery:
    """The runner's end."""

    def __init__(self, python: str, environment: Mapping[str, str], packages: Sequence[str]) -> None:
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [python, "-m", "isthmus_bench.nursery", *packages],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
            )

    def ask(self, request: str, descriptors: Sequence[int] = ()) -> int | None:
        """None if the nursery has died."""
        with suppress(OSError, ValueError):
            socket.send_fds(self._channel, [request.encode()], descriptors)
            return int(self._channel.recv(32))
        return None

    def close(self) -> None:
        self._channel.close()
        self._process.kill()
        self._process.wait()


class Fork:
    """As much of `subprocess.Popen` as the runner uses."""

    def __init__(self, nursery: Nursery, log: IO[str]) -> None:
        (requests, to_fork), (from_fork, answers) = os.pipe(), os.pipe()
        self.stdin, self.stdout = os.fdopen(to_fork, "w"), os.fdopen(from_fork)
        self._nursery, self._pid = nursery, nursery.ask("fork", [requests, answers, log.fileno()])
        self._status = None if self._pid else 1
        os.close(requests)
        os.close(answers)

    def wait(self) -> int:
        if self._status is None:
            status = self._nursery.ask(f"wait {self._pid}")
            self._status = 1 if status is None else status
        return self._status

    def send_signal(self, number: int) -> None:
        if self._pid and self._status is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        self.wait()
        self.stdout.close()
        self.stdin.close()


def serve(packages: Sequence[str]) -> None:
    from isthmus_bench import worker

    for package in packages:
        with suppress(Exception):  # The contender will meet the same error, and its row will show it.
            import_module(package)
    channel = socket.socket(fileno=os.dup(0))
    while (message := socket.recv_fds(channel, 32, 3))[0]:
        request, descriptors = message[:2]
        if request.startswith(b"wait"):
            answer = os.waitstatus_to_exitcode(os.waitpid(int(request.split()[1]), 0)[1])
        elif not (answer := os.fork()):
            channel.close()
            for standard, descriptor in enumerate(descriptors):
                os.dup2(descriptor, standard)
                os.close(descriptor)
            worker.main()
            return
        for descriptor in descriptors:
            os.close(descriptor)
        channel.send(b"%d" % answer)


if __name__ == "__main__":
    serve(sys.argv[1:])
