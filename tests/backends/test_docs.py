"""The Python in the README and the pages on using Isthmus from other code runs as written."""

import runpy

import pytest

from guides import write_script


@pytest.mark.parametrize("page", ["../README.md", "native.md", "migrating.md", "models.md"])
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert {"isthmus_pyg", "run"} & set(runpy.run_path(str(write_script(page, tmp_path / "page.py"))))
