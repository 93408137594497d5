"""From a name, a folder or a zip to a data set: find its files, and read them unless they are cached."""

import difflib
import os
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, TypeAlias

from isthmus.data.cache import cached, digest
from isthmus.data.catalog import OGB_SETS, TU_SETS, location_of, url_of
from isthmus.data.dataset import Dataset
from isthmus.data.files import cache_folder
from isthmus.data.formats import SUFFIXES
from isthmus.data.ogb import read_ogb, recognise_ogb
from isthmus.data.sample import find_sample, read_sample
from isthmus.data.tables import Source
from isthmus.data.tu import read_tu, recognise_tu
from isthmus.errors import IsthmusError

Folder: TypeAlias = Path | zipfile.Path
Reader: TypeAlias = Callable[[Source], Dataset]


class Layout(NamedTuple):
    """`recognise` maps a folder's name and files to the name and files of each data set in it."""

    recognise: Callable[[str, Collection[str]], dict[str, list[str]]]
    read: Reader


_DOWNLOADS = "downloads"
_LAYOUTS = (Layout(recognise_ogb, read_ogb), Layout(recognise_tu, read_tu))


def load_folder(name_or_path: str | os.PathLike[str]) -> Dataset:
    """The data set in this folder or zip, or of this name. docs/data.md has the formats and the names."""
    source, read = _resolve(name_or_path)
    # Keyed by contents, since a file can be edited without a change to its size or its time.
    key = digest(read.__name__, source.name, *source.files, *source.files.values())
    return Dataset.from_arrays(cached("datasets", key, lambda: read(source).to_arrays()))


def _resolve(given: str | os.PathLike[str]) -> tuple[Source, Reader]:
    text = os.fspath(given)
    path = Path(os.path.expanduser(text))
    is_name = isinstance(given, str) and text == path.name and text != ""
    if is_name and text in _names():
        # A local folder of that name comes first, unless it is something else, such as a run.
        if path.is_dir() and (local := _open(path)):
            return local
        if text == "sample":
            return find_sample(), read_sample
        path = _locate(text)
    elif not text or not os.path.exists(path):
        raise _unknown(text) if is_name else IsthmusError(f"there is no file or folder {text!r}")
    if found := _open(path):
        return found
    raise IsthmusError(
        f"{path} holds no data set: expected OGB's layout (raw/edge.csv.gz and so on) or the TU format "
        f"(NAME_A.txt and so on) in a folder or a zip, or a file that ends in {', '.join(SUFFIXES)}"
    )


def _roots() -> list[Path]:
    own = os.environ.get("ISTHMUS_DATA")
    return [*([Path(own).expanduser()] if own else []), cache_folder() / _DOWNLOADS]


def _names() -> list[str]:
    """The public sets, and any others that lie where those would."""
    local = [
        path.name.removesuffix(".zip").replace("ogbg_", "ogbg-")
        for root in _roots()
        for path in (*root.glob("ogb/*"), *root.glob("tu/*"))
    ]
    return ["sample", *OGB_SETS, *TU_SETS, *filter(stored_at, local)]


def stored_at(name: str) -> Path | None:
    for root in _roots():
        folder, archive = root / location_of(name), root / f"{location_of(name)}.zip"
        if folder.is_dir() or archive.is_file():
            return folder if folder.is_dir() else archive
    return None


def _locate(name: str) -> Path:
    if stored := stored_at(name):
        return stored
    from isthmus.data.download import download

    archive, mirror = f"{location_of(name)}.zip", os.environ.get("ISTHMUS_MIRROR")
    path = cache_folder() / _DOWNLOADS / archive
    download(f"{mirror.rstrip('/')}/{archive}" if mirror else url_of(name), path)
    return path


def _unknown(name: str) -> IsthmusError:
    spellings = {known.lower(): known for known in _names()}
    near = difflib.get_close_matches(name.lower(), spellings) or [k for k in spellings if name.lower() in k]
    hint = f"did you mean {' or '.join(spellings[match] for match in near[:3])}?"
    examples = "give a file, a folder, or a name such as sample, ogbg-molhiv or MUTAG"
    return IsthmusError(f"{name!r} is neither a path nor a known data set; {hint if near else examples}")


def _open(path: Path) -> tuple[Source, Reader] | None:
    """The files of the one data set in this folder or zip, if it has one."""
    try:
        with ExitStack() as stack:
            if path.is_dir():
                found = _search(path, path.resolve().name)
            elif path.suffix.lower() == ".zip":
                found = _search(zipfile.Path(stack.enter_context(zipfile.ZipFile(path))), path.stem)
            else:
                return None
            if len(found) > 1:
                raise IsthmusError(f"{path} holds several data sets ({', '.join(one.name for one in found)})")
            if not found:
                return None
            name, folder, used, read = found[0]
            files = {file: (folder / file).read_bytes() for file in used}
            return Source(name, str(folder).rstrip("/"), files), read
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise IsthmusError(f"{path}: the zip is truncated or damaged ({error})") from None
    except (OSError, RuntimeError) as error:  # `zipfile` raises the second for a password or an odd method.
        raise IsthmusError(f"can't read {path}: {error}") from None


class _Found(NamedTuple):
    name: str
    folder: Folder
    files: list[str]
    read: Reader


def _search(folder: Folder, name: str, depth: int = 2) -> list[_Found]:
    """The sets in this folder, or else in those that an archive or PyG may have put inside it."""
    files = list(_files(folder))
    found = [
        _Found(title, folder, used, layout.read)
        for layout in _LAYOUTS
        for title, used in layout.recognise(name, files).items()
    ]
    if found or not depth:
        return found
    inner = [entry for entry in _entries(folder) if entry.is_dir()]
    return [one for entry in inner for one in _search(entry, entry.name, depth - 1)]


def _files(folder: Folder, prefix: str = "") -> Iterator[str]:
    """The files in this folder, and in the subfolders that a layout uses."""
    for entry in _entries(folder):
        if not entry.is_dir():
            yield prefix + entry.name
        elif prefix == "split/" or (not prefix and entry.name in ("raw", "mapping", "split")):
            yield from _files(entry, f"{prefix}{entry.name}/")


def _entries(folder: Folder) -> list[Folder]:
    """What a folder holds, less the hidden files, such as those that macOS adds to a zip."""
    visible = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
    return sorted(visible, key=str)
