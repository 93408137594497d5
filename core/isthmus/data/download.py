"""Fetching a zip: whole or not at all, and once however many jobs ask for it."""

import shutil
import urllib.request
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock
from tqdm import tqdm

from isthmus.data.files import atomic_file
from isthmus.errors import IsthmusError

_TIMEOUT_SECONDS = 60


def download(url: str, path: Path) -> None:
    """Save the zip at `url` as `path`, unless another process does so first."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            for abandoned in path.parent.glob(f".{path.name}.*.part"):  # Left by a job that was killed.
                abandoned.unlink()
            if not path.exists():
                with atomic_file(path) as draft:
                    _fetch(url, draft, path.stem)
    except (OSError, HTTPException, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise IsthmusError(
            f"can't download {url}: {error}. Try again, or fetch the zip yourself and give its path"
        ) from None


def _fetch(url: str, path: Path, name: str) -> None:
    with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
        size = int(response.headers.get("Content-Length", 0))
        with tqdm.wrapattr(response, "read", total=size or None, desc=f"Downloading {name}") as counted:
            shutil.copyfileobj(counted, file)
        if file.tell() < size:
            raise OSError(f"the connection closed after {file.tell():,} of {size:,} bytes")
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} arrived damaged")
