"""The files of a run folder. `docs/training.md` specifies the format; every version stays readable.

A new run is written to a hidden folder, and one rename of that folder makes it the run: readers look
there first. Its files then move to their places. So a kill at any moment leaves the old run or the new.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from isthmus.data.files import atomic_file, atomic_folder
from isthmus.errors import IsthmusError

FORMAT, VERSION = "isthmus-run", 1
CHECKPOINT, REPORT, UNUSABLE = "checkpoint.safetensors", "report.html", "unusable.csv"
LAST_GOOD = "last-good"
_DESCRIPTION, _METRICS = "run.json", "metrics.json"
_ARRAYS = ("model.safetensors", "split.safetensors")
_STAGED, _LOCK = ".isthmus-staged", ".isthmus-lock"


class Contents(NamedTuple):
    description: dict[str, Any]
    metrics: dict[str, Any]
    weights: dict[str, np.ndarray]
    split: dict[str, np.ndarray]
    unusable: bytes  # A CSV file, or nothing.


def holds_run(folder: Path) -> bool:
    return (folder / _DESCRIPTION).exists() or (folder / _STAGED / _DESCRIPTION).exists()


def check_destination(path: str | PathLike[str], overwrite: bool, resume: bool = False) -> None:
    """Raise unless a run may be written here, and can be."""
    folder = Path(path)
    if folder.exists() and not _is_ours(folder):
        raise IsthmusError(f"{path} exists and isn't a run, so it won't be replaced")
    if not (overwrite or resume):
        if (folder / CHECKPOINT).exists():
            raise IsthmusError(
                f"{path} holds an unfinished run; pass --resume to continue it, or --overwrite to start again"
            )
        if holds_run(folder):
            raise IsthmusError(f"{path} already holds a run; choose another folder, or pass --overwrite")
    try:
        nearest = next(place for place in (folder, *folder.resolve().parents) if place.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise IsthmusError(f"can't write a run at {path}: {error.strerror}") from error


@contextmanager
def claimed(path: str | PathLike[str], overwrite: bool, resume: bool = False) -> Iterator[Path]:
    """The folder, for this job alone. The system frees the lock however the process ends."""
    from filelock import FileLock, Timeout

    check_destination(path, overwrite, resume)
    folder = Path(path).resolve()
    is_new, lock = not folder.exists(), FileLock(folder / _LOCK)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise IsthmusError(f"another job is writing the run at {path}") from None
    try:
        check_destination(path, overwrite, resume)  # Another job may have finished since.
        _publish(folder)
        for draft in _drafts(folder):
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
        yield folder
    finally:
        if is_new and list(folder.iterdir()) == [folder / _LOCK]:
            shutil.rmtree(folder, ignore_errors=True)
        lock.release()


def write(folder: Path, contents: Contents) -> None:
    """Make this the run of a `claimed` folder. Files that the user added are kept."""
    files = dict(zip(_ARRAYS, map(serialized, (contents.weights, contents.split)), strict=True))
    description = {"format": FORMAT, "version": VERSION, **contents.description}
    description["sha256"] = _checksums(description, files)
    for name, value in ((_DESCRIPTION, description), (_METRICS, contents.metrics)):
        files[name] = json.dumps(value, indent=2, allow_nan=False).encode() + b"\n"
    if contents.unusable:
        files[UNUSABLE] = contents.unusable
    with atomic_folder(folder / _STAGED) as draft:
        for name, content in files.items():
            with atomic_file(draft / name) as file:
                file.write_bytes(content)
    _publish(folder)
    (folder / CHECKPOINT).unlink(missing_ok=True)
    if holds_run(folder / LAST_GOOD):
        shutil.rmtree(folder / LAST_GOOD)


def serialized(arrays: Mapping[str, np.ndarray]) -> bytes:
    return safetensors.numpy.save({key: np.asarray(array, order="C") for key, array in arrays.items()})


def read(path: str | PathLike[str]) -> Contents:
    folder = Path(path)
    description = _read_description(folder)
    if (version := description.get("version")) != VERSION:
        raise IsthmusError(
            f"{path} is a run of format version {version}, but this Isthmus reads only up to version "
            f"{VERSION}; open it with a newer one"
        )
    files = {name: _read(folder, name) for name in _ARRAYS}
    saved = description.pop("sha256", None)
    for name, checksum in _checksums(description, files).items():
        if not isinstance(saved, dict) or saved.get(name) != checksum:
            raise IsthmusError(f"the run at {path} is damaged: {name} has changed since it was written")
    weights, split = map(safetensors.numpy.load, files.values())
    unusable = b""
    with suppress(IsthmusError):  # The list is for people, who may delete it.
        unusable = _read(folder, UNUSABLE) if description["data"]["unusable"] else b""
    metrics = _read_json(folder, _METRICS)
    if not isinstance(metrics, dict) or {"metric", "valid", "test", "best_epoch", "epochs"} - set(metrics):
        raise IsthmusError(f"the run at {path} is damaged: {_METRICS} lacks its scores")
    return Contents(description, metrics, weights, split, unusable)


def _publish(folder: Path) -> None:
    """Move a staged run into place. If this is cut short, doing it again finishes it."""
    staged = folder / _STAGED
    if (staged / _DESCRIPTION).exists():
        for name in (REPORT, UNUSABLE):  # These describe the old run.
            (folder / name).unlink(missing_ok=True)
        (staged / _DESCRIPTION).replace(folder / _DESCRIPTION)
    if staged.exists():
        for file in list(staged.iterdir()):
            file.replace(folder / file.name)
        staged.rmdir()


def _drafts(folder: Path) -> list[Path]:
    """What a killed job was in the middle of writing."""
    return [draft for name in (_STAGED, CHECKPOINT, REPORT) for draft in folder.glob(f".{name}.*.part")]


def _is_ours(folder: Path) -> bool:
    """Whether the folder is empty, a run, or the beginnings of one."""
    with suppress(IsthmusError):
        return bool(_read_description(folder))
    return folder.is_dir() and (
        (folder / _LOCK).exists() or all(entry.name == CHECKPOINT for entry in folder.iterdir())
    )


def _checksums(description: dict[str, Any], files: dict[str, bytes]) -> dict[str, str]:
    """That of `run.json` covers its values, so that a change of layout or line ends does no harm."""
    contents = {_DESCRIPTION: json.dumps(description, sort_keys=True).encode(), **files}
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


def _read_description(folder: Path) -> dict[str, Any]:
    if not holds_run(folder):
        if (folder / CHECKPOINT).exists():
            raise IsthmusError(f"the run at {folder} is unfinished; repeat its train command with --resume")
        reason = f"it holds no {_DESCRIPTION}" if folder.is_dir() else "there is no such folder"
        raise IsthmusError(f"{folder} isn't a run: {reason}")
    description = _read_json(folder, _DESCRIPTION)
    if not isinstance(description, dict) or description.get("format") != FORMAT:
        raise IsthmusError(f"{folder} isn't a run: its {_DESCRIPTION} wasn't written by Isthmus")
    return description


def _read_json(folder: Path, name: str) -> Any:
    try:
        return json.loads(_read(folder, name))
    except ValueError as error:
        raise IsthmusError(f"the run at {folder} is damaged: {name} isn't valid JSON ({error})") from error


def _read(folder: Path, name: str) -> bytes:
    for place in (folder / _STAGED, folder):
        with suppress(FileNotFoundError):
            return (place / name).read_bytes()
    raise IsthmusError(f"the run at {folder} is damaged: {name} is missing")
