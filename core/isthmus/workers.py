"""The workers of a data-parallel job. A backend supplies the collectives, from its framework's engine."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from isthmus.errors import IsthmusError


class WorkerLostError(IsthmusError):
    """Another process of the job has died, or can't be reached."""

    def __init__(self, cause: BaseException) -> None:
        said = str(cause).strip().partition("\n")[0]
        super().__init__(f"another worker has stopped or can't be reached ({said})")


class Workers:
    """A worker is a device, and a process drives one or more. This base class is a job of one worker.

    Every process must make the same calls, in the same order.
    """

    count = 1
    own = range(1)
    """The workers that this process drives."""
    processes = 1
    rank = 0
    _told: BaseException | None = None

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes the run, and prints."""
        return self.rank == 0

    # What a backend changes.

    def pack(self, shares: Sequence[Any]) -> Any:
        """What `Trainer.step` takes, from the inputs of each of this process's workers."""
        return shares[0]

    def gather_words(self, words: np.ndarray) -> np.ndarray:
        """Each process's int32 vector, all of one length, as the rows of a matrix."""
        return words[None]

    def broadcast_words(self, words: np.ndarray) -> np.ndarray:
        """The leader's int32 vector. The others give one of the same length."""
        return words

    def is_lost_contact(self, error: BaseException) -> bool:
        """Whether this is how the engine says that a collective failed."""
        return False

    def abandon(self) -> None:
        """Make sure that this process can exit without the others, which will never meet it again."""

    # What core builds on that.

    def gather(self, message: bytes) -> list[bytes]:
        """Each process's message."""
        if self.processes == 1:
            return [message]
        sizes = self._sizes(message)
        if not any(sizes):
            return [b""] * self.processes
        rows = self.gather_words(_words(message, max(sizes)))
        return [row.tobytes()[:size] for row, size in zip(rows, sizes, strict=True)]

    def broadcast(self, message: bytes) -> bytes:
        """The leader's message."""
        if self.processes == 1:
            return message
        size = self._sizes(message)[0]
        return self.broadcast_words(_words(message[:size], size)).tobytes()[:size] if size else b""

    def _sizes(self, message: bytes) -> list[int]:
        rows = self.gather_words(np.array([len(message)], np.int64).view(np.int32))
        return np.frombuffer(rows.tobytes(), np.int64).tolist()

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block with no collective in it. If it fails in any process, it fails in all, with that reason."""
        try:
            yield
        except Exception as error:
            self.gather((str(error) if isinstance(error, IsthmusError | OSError) else repr(error)).encode())
            self._told = error
            raise
        for rank, reason in enumerate(self.gather(b"")):
            if reason:
                raise IsthmusError(f"rank {rank} stopped the job: {reason.decode()}")

    @contextmanager
    def watched(self) -> Iterator[None]:
        """A block of collectives. The loss of a process ends it with a `WorkerLostError`."""
        try:
            yield
        except BaseException as error:
            refused_by_all = isinstance(error, IsthmusError) and not isinstance(error, WorkerLostError)
            if not refused_by_all and error is not self._told:
                self.abandon()
            if not isinstance(error, IsthmusError) and self.is_lost_contact(error):
                raise WorkerLostError(error) from error
            raise

    def require_same(self, plan: Mapping[str, Any]) -> None:
        """Raise in every process unless all have this plan. A name with a space in it is that of a hash."""
        first, *others = map(json.loads, self.gather(json.dumps(plan).encode()))
        for rank, other in enumerate(others, 1):
            changed = [key for key in first | other if first.get(key) != other.get(key)]
            found = [f"{key} ({first.get(key)} and {other.get(key)})" for key in changed if " " not in key]
            if changed:
                raise IsthmusError(
                    "every worker needs the same data and settings, "
                    f"but ranks 0 and {rank} differ in {', '.join(found or changed[:1])}"
                )


def _words(message: bytes, size: int) -> np.ndarray:
    """The message as int32s, with room for `size` bytes."""
    return np.frombuffer(bytearray(message.ljust(size + -size % 4, b"\0")), np.int32)
