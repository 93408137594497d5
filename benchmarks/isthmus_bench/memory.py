"""This process's memory. Resident sizes come from Linux; elsewhere they are unknown."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_STATUS = Path("/proc/self/status")


def resident(field: str = "VmRSS") -> int:
    """Bytes now or, with `VmHWM`, at the peak. Zero where it is unknown."""
    return _bytes(_STATUS.read_text() if _STATUS.exists() else "", field)


def _bytes(status: str, field: str) -> int:
    return sum(int(line.split()[1]) * 1024 for line in status.splitlines() if line.startswith(f"{field}:"))


def release() -> None:
    """Give freed pages back to the system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class Workers:
    """The sum of the peaks of this process's children, their imports included."""

    def __init__(self) -> None:
        self._most = 0

    def watching(self, chunks: Iterable[Any]) -> Iterator[Any]:
        """Looks after each chunk, since the workers end with the stream."""
        for chunk in chunks:
            total = 0
            for path in Path("/proc").glob("[0-9]*/status"):
                with suppress(OSError):  # It has ended.
                    if f"\nPPid:\t{os.getpid()}\n" in (status := path.read_text(errors="replace")):
                        total += _bytes(status, "VmHWM")
            self._most = max(self._most, total)
            yield chunk

    def bytes(self) -> int:
        return self._most


class Peak:
    """The most memory used since this was made, above what was in use then: the GPU's, on a GPU."""

    def __init__(self, device: str) -> None:
        self._device = device
        release()
        if resident("VmHWM"):
            Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
        self._floor = self._usage()[0]

    def bytes(self) -> int | None:
        peak = self._usage()[1]
        return max(peak - self._floor, 0) if peak else None

    def _usage(self) -> tuple[int, int]:
        if self._device == "cpu":
            code = resident("RssFile")  # Libraries are paged in as they run, and all processes share them.
            return resident() - code, resident("VmHWM") - code
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            return torch.cuda.memory_allocated(self._device), torch.cuda.max_memory_allocated(self._device)
        if "jax" in sys.modules:
            from isthmus_bench.loops.jax import find_device

            statistics = find_device(self._device).memory_stats()
            return statistics["bytes_in_use"], statistics["peak_bytes_in_use"]
        return 0, 0
