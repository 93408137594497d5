"""A cache of arrays on disk, addressed by the contents that they were computed from."""

import hashlib
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np

from isthmus.data.files import atomic_folder, cache_folder

Arrays: TypeAlias = dict[str, np.ndarray]

VERSION = 3
"""Raise this whenever a reader, a featuriser or an encoding starts to give other arrays."""


def digest(*parts: str | bytes | np.ndarray) -> str:
    """A hash of the parts' contents and of where each one ends."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype.str}{part.shape}:".encode())
            state.update(np.ascontiguousarray(part).data)
        else:
            state.update(f"{len(part)}:".encode())
            state.update(part.encode() if isinstance(part, str) else part)
    return state.hexdigest()[:32]


def cached(kind: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """The read-only arrays that `compute` gives, memory-mapped if they were stored under this key."""
    entry = cache_folder() / kind / f"{key}-v{VERSION}"
    if (found := _read(entry)) is not None:
        return found
    arrays = compute()
    try:
        _write(entry, arrays)
    except OSError as error:
        if not (entry / "index").is_file():  # If it is, another process has stored the same arrays.
            warnings.warn(f"can't write to the cache (set ISTHMUS_CACHE to move it): {error}", stacklevel=2)
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


def _read(entry: Path) -> Arrays | None:
    try:
        if not entry.is_dir():
            return None
        names = np.load(entry / "index")
        # Plain views, because every operation on an `np.memmap` pays for the subclass.
        return {str(name): np.asarray(np.load(entry / f"{name}.npy", mmap_mode="r")) for name in names}
    except (OSError, ValueError, EOFError):
        shutil.rmtree(entry, ignore_errors=True)  # It is damaged, so make room for a new one.
        return None


def _write(entry: Path, arrays: Arrays) -> None:
    with atomic_folder(entry) as folder, (folder / "index").open("wb") as index:
        for name, array in arrays.items():
            np.save(folder / f"{name}.npy", array)
        np.save(index, list(arrays))
