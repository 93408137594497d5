"""Jobs of several workers, against one process."""

import json
import signal
from types import SimpleNamespace

import numpy as np
import pytest

from distributed import scenarios
from distributed.launching import launch, launch_pair
from distributed.scenarios import COMMAND, one_step, stopped, summary, train
from isthmus import get_backend
from isthmus.cli import main
from isthmus.training import load_run
from random_graphs import assert_close
from training.toy import assay, losses_of


@pytest.fixture(scope="module")
def alone():
    backend = get_backend("pyg", "cpu")
    return {"run": summary(train(backend)), "step": one_step(backend)}


def ctrl_c():
    raise KeyboardInterrupt


@pytest.fixture(scope="module", params=["pyg", "jax"])
def job(request, tmp_path_factory):
    """Two processes, each with a folder of its own. The second is killed in their last run."""
    home = tmp_path_factory.mktemp(request.param)
    folders = [home / "0", home / "1"]
    for each in folders:
        each.mkdir()
    assay(home / "assay.csv")
    with stopped(2, ctrl_c), pytest.raises(KeyboardInterrupt):
        train("pyg", out=folders[0] / "begun-alone")
    logs = [home / "0.log", home / "1.log"]
    statuses = launch_pair(request.param, ["two_processes", request.param, home], logs)
    printed = [log.read_text() for log in logs]
    assert all((each / "seen.json").exists() for each in folders), "\n".join(printed)
    seen = [json.loads((each / "seen.json").read_text()) for each in folders]
    return SimpleNamespace(home=home, folders=folders, statuses=statuses, printed=printed, seen=seen)


def assert_same_run(found, wanted):
    assert found["best"] == wanted["best"]
    for key in ("losses", "scores", "weights"):
        np.testing.assert_allclose(found[key], wanted[key], rtol=1e-4, atol=1e-4 * (key == "weights"))


def assert_same_step(found, wanted):
    assert_close(found["gradient"], wanted["gradient"])
    for key in ("loss", "state"):
        np.testing.assert_allclose(found[key], wanted[key], rtol=2e-5, atol=1e-6)


def test_a_step_has_the_loss_gradient_and_statistics_of_the_whole_batch(job, alone):
    assert job.seen[0]["step"] == job.seen[1]["step"]
    assert_same_step(job.seen[0]["step"], alone["step"])


def test_an_ensemble_that_stops_early_trains_as_in_one_process(job, alone):
    assert len(alone["run"]["losses"]) < 2 * 12
    assert job.seen[0]["run"] == job.seen[1]["run"]
    assert job.seen[0]["run"]["workers"] == 2
    assert_same_run(job.seen[0]["run"], alone["run"])


def test_only_the_first_process_writes_and_prints(job):
    assert summary(load_run(job.folders[0] / "run", scenarios.Normed)) == job.seen[0]["run"]
    assert [file.name for file in job.folders[1].iterdir()] == ["seen.json"]
    assert ["epoch 2/4" in printed for printed in job.printed] == [True, False]


def test_two_workers_resume_from_a_folder_that_only_the_first_sees(job, alone):
    for seen in job.seen:
        assert seen["finished"] == seen["run"]
        assert_same_run(seen["continued"], alone["run"])
        assert seen["continued"]["losses"][:2] == alone["run"]["losses"][:2]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("exists", "already holds a run"),
        ("locked", "another job is writing"),
        ("data", "ranks 0 and 1 differ in the data"),
        ("settings", "differ in lr (0.1 and 0.2)"),
        ("unreadable", "absent.csv"),
        ("diverged", "training diverged"),
    ],
)
def test_a_refusal_ends_every_process_with_its_message(job, case, message):
    for seen in job.seen:
        assert message in seen[case]


def test_a_killed_worker_ends_the_job_and_one_process_resumes_it(job, capsys):
    assert job.statuses == [1, -signal.SIGKILL]
    assert "isthmus: error: another worker has stopped" in job.printed[0]
    assert "--resume continues" in job.printed[0]
    assert "Traceback" not in job.printed[0]
    command = ["train", str(job.home / "assay.csv"), "--target=length", *COMMAND, "--backend=pyg"]
    resumed, unbroken = job.folders[0] / "killed", job.home / "unbroken"
    assert main([*command, "--out", str(resumed), "--resume"]) == 0
    assert "Resuming after epoch 2" in capsys.readouterr().err
    assert main([*command, "--out", str(unbroken)]) == 0
    np.testing.assert_allclose(losses_of(load_run(resumed)), losses_of(load_run(unbroken)), rtol=1e-3)


def test_one_jax_process_trains_on_three_devices(alone, tmp_path):
    log = tmp_path / "log"
    statuses = launch(["three_devices", "jax", tmp_path], [{"JAX_NUM_CPU_DEVICES": "3"}], [log])
    assert statuses == [0], log.read_text()
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert seen["run"]["workers"] == 3
    assert_same_step(seen["step"], alone["step"])
    assert_same_run(seen["run"], alone["run"])
