"""The code in the guides runs, as a reader would run it."""

import re
import runpy
import subprocess
import sys

import numpy as np

from guides import write_script


def run_pytest(script):
    command = [sys.executable, "-m", "pytest", script.name]
    return subprocess.run(command, cwd=script.parent, capture_output=True, text=True)


def test_writing_a_backend(tmp_path):
    finished = run_pytest(write_script("writing-a-backend.md", tmp_path / "test_tiny.py"))
    assert finished.returncode == 0, finished.stdout
    assert re.search(r"\d\d passed, \d\d skipped", finished.stdout)


def test_pytest_fails_on_a_wrong_backend(tmp_path):
    script = tmp_path / "test_wrong.py"
    script.write_text(
        "from isthmus.conformance.testing import conformance_tests\n"
        "from isthmus.reference import ReferenceBackend, ReferenceOps\n"
        "class Wrong(ReferenceBackend):\n"
        "    ops = ReferenceOps()\n"
        "    ops.relu = abs\n"
        "test_conformance = conformance_tests(Wrong, only=['relu', 'exp'])\n"
    )
    output = run_pytest(script).stdout
    assert "relu/values failed" in output
    assert "1 failed, 1 passed, 2 skipped" in output


def test_writing_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(write_script("writing-a-model.md", tmp_path / "gin.py")), run_name="__main__")
    run, labels = names["run"], names["data"].labels
    assert run.record["training"]["loss"] == "pseudo_huber"
    assert run.metrics["test"] < labels.std() / 2
    np.testing.assert_allclose(names["predictions"], run.predict(names["data"]), atol=1e-4)
