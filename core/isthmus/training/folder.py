"""The files of a run folder. `docs/training.md` specifies the format; every version stays readable."""

import hashlib
import json
import os
import shutil
import tempfile
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from isthmus.data.files import atomic_file, atomic_folder
from isthmus.errors import IsthmusError
from isthmus.parameters import Weights

FORMAT, VERSION = "isthmus-run", 1
_DESCRIPTION, _METRICS = "run.json", "metrics.json"
_ARRAYS = ("model.safetensors", "split.safetensors")
_FILES = (_DESCRIPTION, _METRICS, *_ARRAYS)


class Contents(NamedTuple):
    description: dict[str, Any]
    metrics: dict[str, Any]
    weights: Weights
    split: dict[str, np.ndarray]


def check_destination(path: str | PathLike[str], overwrite: bool) -> None:
    """Raise unless a run may be written here, and can be."""
    folder = Path(path).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        try:
            _read_description(folder)
        except IsthmusError:
            raise IsthmusError(f"{path} exists and isn't a run, so it won't be replaced") from None
        if not overwrite:
            raise IsthmusError(f"{path} already holds a run; choose another folder, or pass --overwrite")
    if Path.cwd().is_relative_to(folder):
        raise IsthmusError(f"a run replaces its whole folder, so {path} can't hold the working directory")
    try:
        tempfile.TemporaryFile(dir=next(parent for parent in folder.parents if parent.exists())).close()
    except OSError as error:
        raise IsthmusError(f"can't write a run at {path}: {error.strerror}") from error


def write(path: str | PathLike[str], contents: Contents, overwrite: bool) -> None:
    """The folder appears whole or not at all. Files that the user added to a replaced run are kept."""
    check_destination(path, overwrite)
    folder = Path(path).resolve()
    files = {
        name: safetensors.numpy.save({key: np.asarray(array, order="C") for key, array in arrays.items()})
        for name, arrays in zip(_ARRAYS, (contents.weights, contents.split), strict=True)
    }
    description = {"format": FORMAT, "version": VERSION, **contents.description}
    description["sha256"] = _checksums(description, files)
    for name, value in ((_DESCRIPTION, description), (_METRICS, contents.metrics)):
        files[name] = json.dumps(value, indent=2, allow_nan=False).encode() + b"\n"
    retired = folder.with_name(f".{folder.name}.{os.urandom(6).hex()}.old")
    try:
        with atomic_folder(folder) as draft:
            if replacing := overwrite and folder.exists():
                shutil.copytree(folder, draft, symlinks=True, dirs_exist_ok=True)
            for name, content in files.items():
                with atomic_file(draft / name) as file:
                    file.write_bytes(content)
            if replacing:
                folder.rename(retired)
    except BaseException:
        if retired.exists() and not folder.exists():
            retired.rename(folder)
        raise
    shutil.rmtree(retired, ignore_errors=True)


def read(path: str | PathLike[str]) -> Contents:
    folder = Path(path)
    description = _read_description(folder)
    if (version := description.get("version")) != VERSION:
        raise IsthmusError(
            f"{path} is a run of format version {version}, but this Isthmus reads only up to version "
            f"{VERSION}; open it with a newer one"
        )
    if missing := [name for name in _FILES if not (folder / name).is_file()]:
        raise IsthmusError(f"the run at {path} is damaged: {missing[0]} is missing")
    files = {name: (folder / name).read_bytes() for name in _ARRAYS}
    saved = description.pop("sha256", None)
    for name, checksum in _checksums(description, files).items():
        if not isinstance(saved, dict) or saved.get(name) != checksum:
            raise IsthmusError(f"the run at {path} is damaged: {name} has changed since it was written")
    return Contents(description, _read_json(folder, _METRICS), *map(safetensors.numpy.load, files.values()))


def _checksums(description: dict[str, Any], files: dict[str, bytes]) -> dict[str, str]:
    """That of `run.json` covers its values, so that a change of layout or line ends does no harm."""
    contents = {_DESCRIPTION: json.dumps(description, sort_keys=True).encode(), **files}
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


def _read_description(folder: Path) -> dict[str, Any]:
    if not (folder / _DESCRIPTION).is_file():
        reason = f"it holds no {_DESCRIPTION}" if folder.is_dir() else "there is no such folder"
        raise IsthmusError(f"{folder} isn't a run: {reason}")
    description = _read_json(folder, _DESCRIPTION)
    if not isinstance(description, dict) or description.get("format") != FORMAT:
        raise IsthmusError(f"{folder} isn't a run: its {_DESCRIPTION} wasn't written by Isthmus")
    return description


def _read_json(folder: Path, name: str) -> Any:
    try:
        return json.loads((folder / name).read_bytes())
    except ValueError as error:
        raise IsthmusError(f"the run at {folder} is damaged: {name} isn't valid JSON ({error})") from error
