"""The runner, on toy contenders that misbehave in each way that a real one can."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from isthmus_bench.case import Case, Inputs
from isthmus_bench.contenders import Contender
from isthmus_bench.memory import Workers
from isthmus_bench.process import Launcher
from isthmus_bench.runner import Method, difference, run_case

TOY = """
import os, signal, time
import numpy as np
from isthmus_bench.job import Task

def double(job):
    fault, name = job.settings.get("fault"), job.settings["name"]
    print("libraries print")
    if fault == "import":
        import absent_library
    runs = []

    def run():
        runs.append(None)
        with open(job.settings["log"], "a") as log:
            print(name, os.getpid(), file=log)
        if fault == "memory":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "late" and len(runs) == 3:
            raise RuntimeError("out of luck\\nand more lines")
        if fault == "hungry":
            np.ones(100_000_000, np.uint8)
        return job.arrays["x"] * {"wrong": 2.01, "nan": np.nan}.get(fault, 2)

    def rehearsal():
        return job.arrays["x"] * 2

    return Task(run, lambda y: {"y": y}, f"arenas: {os.environ.get('MALLOC_ARENA_MAX')}",
                rehearsal if job.settings.get("long") else None)
"""


@pytest.fixture
def compete(tmp_path, monkeypatch):
    """Runs toy contenders. Returns their result, its rows by name, and who ran in which process, in order."""
    (tmp_path / "toy.py").write_text(TOY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (log := tmp_path / "log").touch()

    def run(*contenders, cold=False):
        inputs = Inputs("toys", {"x": np.arange(4.0)}, {"log": str(log)})
        case = Case("toy", "1", "double", lambda _: inputs, list(contenders), cold=cold)
        with closing(Launcher()) as launcher:
            result = run_case(case, Method("cpu", 3, 0), launcher)
        runs = [tuple(line.split()) for line in log.read_text().splitlines()]
        return result, {row.contender: row for row in result.rows}, runs

    return run


def toy(name, kind="baseline", fault=None, options=(), **rest):
    return Contender(name, kind, "toy", options={"name": name, "fault": fault, **dict(options)}, **rest)


def test_contenders_alternate_and_each_keeps_one_process(compete):
    result, rows, runs = compete(toy("a", "isthmus"), toy("b"))
    assert "".join(name for name, _ in runs) == "ab" + "ab" + "ba" + "ab"
    assert len(set(runs)) == len({process for _, process in runs}) == 2
    assert len(rows["a"].samples) == 3
    assert (result.checked_against, rows["a"].difference, result.sound) == ("b", 0, True)


def test_each_cold_sample_is_a_new_process(compete):
    result, rows, runs = compete(toy("a"), cold=True)
    assert len(set(runs)) == 4
    assert len(rows["a"].samples) == 3
    assert result.checked_against is None


@pytest.mark.parametrize("fault", ["wrong", "nan"])
def test_a_contender_that_disagrees_is_never_timed(compete, fault):
    result, rows, _ = compete(toy("ours", "isthmus", fault), toy("theirs"))
    assert (rows["ours"].status, rows["ours"].samples) == ("disagrees", [])
    assert result.speedup(rows["ours"]) is None
    assert not result.sound


def test_the_rest_go_on_when_some_fail(compete):
    failing = [toy(fault, fault=fault) for fault in ("import", "memory", "late")]
    result, rows, _ = compete(
        toy("gone", needs=("absent_library",)), *failing, toy("ours", "isthmus"), toy("fine")
    )
    assert {name: (row.status, row.note) for name, row in rows.items() if row.status != "ok"} == {
        "gone": ("missing", "absent_library is not installed"),
        "import": ("failed", "ModuleNotFoundError: No module named 'absent_library'"),
        "memory": ("failed", "killed, most likely for lack of memory"),
        "late": ("failed", "RuntimeError: out of luck"),
    }
    assert result.fastest_baseline is rows["fine"]
    assert len(rows["ours"].samples) == 3
    assert result.sound


def test_a_case_whose_packages_are_all_missing_says_so_and_is_no_failure(compete):
    result, rows, runs = compete(toy("ours", "isthmus", needs=("absent_library",)))
    assert (rows["ours"].note, runs, result.sound) == ("absent_library is not installed", [], True)
    assert not compete(toy("theirs", fault="import"))[0].sound


def test_random_work_is_checked_with_other_settings_and_timed_with_its_own(compete):
    exact = {"checked with": {"name": "x", "fault": None}}
    result, rows, runs = compete(toy("a", "isthmus", "wrong", exact), toy("b"))
    assert "".join(name for name, _ in runs) == "axb" + "ab" + "ba" + "ab"
    assert (rows["a"].difference, result.sound) == (0, True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports it")
def test_long_work_is_checked_on_its_rehearsal_and_its_peak_is_that_of_the_timed_runs(compete):
    _, rows, runs = compete(toy("a", "isthmus", "hungry", {"long": True}), toy("b"))
    assert "".join(name for name, _ in runs) == "b" + "ab" + "ba" + "ab"
    assert (rows["a"].difference, rows["a"].compile_seconds) == (0, None)
    assert rows["a"].peak_bytes == pytest.approx(100e6, abs=5e6)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports it")
def test_the_memory_of_workers_is_counted_after_they_have_ended():
    def stream():
        code = "x = b'x' * 200_000_000; print(flush=True); input()"
        with subprocess.Popen(
            [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as child:
            yield child.stdout.readline()
            child.communicate(b"\n")

    before, during = Workers(), Workers()
    list(before.watching([None]))
    list(during.watching(stream()))
    assert during.bytes() - before.bytes() == pytest.approx(210e6, abs=20e6)


def test_only_tuned_contenders_see_allocator_settings(compete, monkeypatch):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "7")
    _, rows, _ = compete(toy("a"), toy("a").tuned())
    assert (rows["a"].note, rows["a+malloc"].note) == ("arenas: None", "arenas: 1, tuned allocator")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports it")
def test_peak_memory_counts_a_freed_array_and_not_the_imports(compete):
    _, rows, _ = compete(toy("lean"), toy("hungry", fault="hungry"))
    assert rows["lean"].peak_bytes < 5e6
    assert rows["hungry"].peak_bytes == pytest.approx(100e6, abs=5e6)


def test_a_difference_is_relative_and_any_mismatch_of_form_is_infinite():
    expected = {"a": np.array([1, 200], np.uint8), "empty": np.zeros((2, 0))}
    assert difference(expected | {"a": np.array([0, 200], np.uint8)}, expected) == 1 / 200
    assert difference(expected | {"a": np.array([[1, 200]])}, expected) == np.inf
    assert difference({"a": expected["a"]}, expected) == np.inf
