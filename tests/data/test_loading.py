import os
import shutil
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from isthmus import IsthmusError
from isthmus.data import load_dataset
from isthmus.data.files import atomic_file, atomic_folder

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture(autouse=True)
def root(monkeypatch, tmp_path):
    monkeypatch.setenv("ISTHMUS_DATA", str(tmp_path / "root"))
    return tmp_path / "root"


@pytest.fixture
def mirror(monkeypatch):
    """A loopback server that sends `body`, less its last `withheld` bytes, or else 404."""
    state = SimpleNamespace(body=None, withheld=0, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            if state.body is None:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(state.body)))
            self.end_headers()
            self.wfile.write(state.body[: len(state.body) - state.withheld])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("ISTHMUS_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state
        server.shutdown()


def zipped(folder):
    return Path(shutil.make_archive(str(folder), "zip", folder.parent, folder.name))


def test_a_name_is_downloaded_once_with_progress(mirror, make_tu, capsys):
    folder = make_tu("MUTAG")
    mirror.body = zipped(folder).read_bytes()
    with ThreadPoolExecutor(4) as pool:
        fingerprints = {data.fingerprint for data in pool.map(load_dataset, ["MUTAG"] * 4)}
    assert fingerprints == {load_dataset(folder).fingerprint}
    assert mirror.requests == ["/tu/MUTAG.zip"]
    assert "Downloading MUTAG" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "message"), [("cut", "closed after"), ("absent", "404"), ("page", "not a zip")]
)
def test_a_failed_download_leaves_nothing_and_can_be_retried(mirror, make_ogb, cache, fault, message):
    folder = make_ogb("hiv")
    (folder / "RELEASE_v1.txt").touch()
    whole = zipped(folder).read_bytes()
    mirror.body = {"cut": whole, "absent": None, "page": b"<html>Log in</html>"}[fault]
    mirror.withheld = 100 * (fault == "cut")
    with pytest.raises(IsthmusError, match=f"can't download .*/ogb/ogbg_molhiv.zip: .*{message}"):
        load_dataset("ogbg-molhiv")
    assert [path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"] == []
    mirror.body, mirror.withheld = whole, 0
    assert load_dataset("ogbg-molhiv").name == "ogbg-molhiv"


@pytest.mark.parametrize("name", ["MUTAG", "MINE"])
def test_the_data_folder_comes_before_a_download_and_is_not_written_to(mirror, make_tu, root, name):
    shutil.move(make_tu(name), root / "tu" / name)
    before = sorted(root.rglob("*"))
    assert len(load_dataset(name)) == 2
    assert mirror.requests == []
    assert sorted(root.rglob("*")) == before


def test_a_folder_that_is_no_data_set_does_not_hide_a_name(make_tu, root, tmp_path, monkeypatch):
    shutil.move(make_tu("MUTAG"), root / "tu/MUTAG")
    monkeypatch.chdir(tmp_path)
    Path("MUTAG").mkdir()
    assert load_dataset("MUTAG").targets.classes == ("-1", "1")
    make_tu("MUTAG", graph_labels="7\n8\n")
    assert load_dataset("MUTAG").targets.classes == ("7", "8")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("mutag", "did you mean MUTAG"),
        ("molhiv", "did you mean ogbg-molhiv"),
        ("ogbg-molhvi", "did you mean ogbg-molhiv"),
        ("zzzz", "a name such as sample"),
        ("no/such/folder", "no file or folder"),
        ("", "no file or folder"),
    ],
)
def test_an_unknown_name_sends_no_request(mirror, given, message):
    with pytest.raises(IsthmusError, match=message):
        load_dataset(given)
    assert mirror.requests == []


def test_a_path_must_hold_exactly_one_data_set(make_tu, tmp_path):
    with pytest.raises(IsthmusError, match="holds no data set"):
        load_dataset(tmp_path)
    make_tu("ONE")
    make_tu("TWO")
    with pytest.raises(IsthmusError, match=r"several data sets \(ONE, TWO\)"):
        load_dataset(tmp_path)


def test_zips_equal_their_folder_unless_truncated(make_tu, tmp_path):
    folder = make_tu()
    flat = shutil.make_archive(str(tmp_path / "flat"), "zip", folder)
    nested = zipped(folder)
    with zipfile.ZipFile(nested, "a") as archive:
        archive.writestr("__MACOSX/TOY/._TOY_A.txt", b"\0\5")
    assert len({load_dataset(path).fingerprint for path in (folder, flat, nested)}) == 1
    nested.write_bytes(nested.read_bytes()[:200])
    with pytest.raises(IsthmusError, match=r"TOY\.zip: the zip is truncated"):
        load_dataset(nested)


def test_an_edit_is_seen_even_with_the_same_size_and_time(make_tu):
    path = make_tu() / "TOY_graph_labels.txt"
    before, stat = load_dataset(path.parent), path.stat()
    path.write_text("-1\n1\n")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = load_dataset(path.parent)
    assert (before.labels.tolist(), after.labels.tolist()) == ([[1], [0]], [[0], [1]])
    assert before.fingerprint != after.fingerprint


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, path.stat().st_size - 1)])
def test_a_damaged_cache_is_rebuilt(make_tu, cache, damage):
    folder = make_tu()
    expected = load_dataset(folder).graphs.senders.tolist()
    (path,) = cache.rglob("senders.npy")
    size = path.stat().st_size
    damage(path)
    assert load_dataset(folder).graphs.senders.tolist() == expected
    assert path.stat().st_size == size


def test_a_cache_that_cannot_be_written_costs_only_a_warning(make_tu, cache):
    cache.write_text("a file, where the folder should be")
    with pytest.warns(UserWarning, match="ISTHMUS_CACHE"):
        assert len(load_dataset(make_tu())) == 2


def test_processes_share_a_cache_and_later_loads_import_nothing_heavy(make_ogb, cache):
    script = (
        "import sys; from isthmus.data import load_dataset; data = load_dataset(sys.argv[1]);"
        "print(data.fingerprint, data.columns(), data.graphs.take([2, 0]), data.splits, data.targets);"
        "print(sorted({'pyarrow', 'scipy', 'pandas', 'rdkit', 'ogb', 'torch'} & set(sys.modules)))"
    )
    command = [sys.executable, "-W", "error", "-c", script, make_ogb()]

    def run(_):
        return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True).splitlines()

    with ThreadPoolExecutor(3) as pool:
        first = list(pool.map(run, range(3)))
    *later, imported = run(None)
    assert all(lines[:-1] == later for lines in first)
    assert imported == "[]"
    assert len(list((cache / "datasets").iterdir())) == 1


def test_sample_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit", None)
    with pytest.raises(IsthmusError, match=r"pip install .*\[chem\]"):
        load_dataset("sample")


def test_an_interrupted_write_changes_nothing(tmp_path):
    def interrupted(atomic, path):
        with atomic(path) as draft:
            (draft / "inner" if draft.is_dir() else draft).write_text("half")
            raise KeyboardInterrupt

    kept = tmp_path / "kept"
    kept.write_text("whole")
    for atomic, path in ((atomic_file, kept), (atomic_folder, tmp_path / "new")):
        with pytest.raises(KeyboardInterrupt):
            interrupted(atomic, path)
    assert list(tmp_path.iterdir()) == [kept]
    assert kept.read_text() == "whole"
