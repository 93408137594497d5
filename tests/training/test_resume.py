import errno
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from isthmus import IsthmusError
from isthmus.training import checkpoint, load_run
from isthmus.training.loop import Loop
from training.kills import KILLS
from training.toy import TINY_TRANSFORMER, Pool, losses_of, quick_fit, same_bits, toy_data

OPTIONS = {"epochs": 4, "batch_size": 16, "lr": 0.01}


@pytest.fixture
def every_epoch(monkeypatch):
    monkeypatch.setattr(checkpoint, "MIN_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "TIME_SHARE", np.inf)


def interrupted(after_epochs, *arguments, **options):
    """Train until Ctrl-C comes, after so many epochs."""
    train, epochs = Loop._train, itertools.count()

    def until_ctrl_c(*given):
        if next(epochs) == after_epochs:
            raise KeyboardInterrupt
        return train(*given)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Loop, "_train", until_ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            quick_fit(*arguments, **options)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_runs_killed_at_random_moments_resume_to_the_unbroken_result(tmp_path):
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # OpenMP's threads don't survive a fork.
    command = [sys.executable, "-m", "training.kills", str(tmp_path)]
    subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, check=True, timeout=600)
    unbroken, earlier = (load_run(tmp_path / name, Pool) for name in ("unbroken", "earlier"))
    assert not same_bits(unbroken, earlier)
    for number in range(KILLS):
        assert same_bits(load_run(tmp_path / f"killed-{number}", Pool), unbroken)
        assert set(os.listdir(tmp_path / f"killed-{number}")) == set(os.listdir(tmp_path / "unbroken"))
        if number % 2:
            between = load_run(tmp_path / f"between-{number}", Pool)
            assert same_bits(between, earlier) or same_bits(between, unbroken)


@pytest.mark.parametrize(
    ("first", "second"), [("pyg", "pyg"), ("jax", "jax"), ("pyg", "jax"), ("jax", "pyg")]
)
def test_either_backend_continues_a_checkpoint(first, second, every_epoch, tmp_path, capsys):
    data, options = toy_data(splits={"train": range(32)}), OPTIONS | {"settings": TINY_TRANSFORMER}
    interrupted(2, data, "graph-transformer", backend=first, out=tmp_path, **options)
    resumed = quick_fit(
        data, "graph-transformer", backend=second, out=tmp_path, resume=True, progress=True, **options
    )
    assert "epoch 2/4" not in capsys.readouterr().err
    unbroken = quick_fit(data, "graph-transformer", backend=first if first == second else "pyg", **options)
    np.testing.assert_allclose(losses_of(resumed), losses_of(unbroken), rtol=1e-3)
    assert first != second or same_bits(resumed, unbroken)


@pytest.mark.parametrize("after_epochs", [0, 3, 4, 9])
def test_an_ensemble_of_folds_resumes_in_and_between_models(after_epochs, every_epoch, tmp_path):
    options = OPTIONS | {"folds": 2, "ensemble": 2}
    interrupted(after_epochs, toy_data(), out=tmp_path, **options)
    assert same_bits(
        quick_fit(toy_data(), out=tmp_path, resume=True, **options), quick_fit(toy_data(), **options)
    )


def test_a_failure_at_any_rename_leaves_a_whole_run_and_resumes(every_epoch, tmp_path, monkeypatch):
    earlier, unbroken, replace = quick_fit(toy_data(), seed=1), quick_fit(toy_data()), Path.replace
    for failing in itertools.count():
        out, renames = tmp_path / str(failing), itertools.count()
        earlier.save(out)

        def full_disk(source, target, renames=renames, failing=failing):
            if next(renames) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            return replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", full_disk)
            try:
                quick_fit(toy_data(), out=out, overwrite=True)
                break
            except OSError:
                assert any(same_bits(load_run(out, Pool), run) for run in (earlier, unbroken))
        quick_fit(toy_data(), out=out, overwrite=True, resume=True)
        assert same_bits(load_run(out, Pool), unbroken)
    assert failing > 8


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lr": 0.02}, "lr was 0.01 and is now 0.02$"),
        ({"model": Pool(width=4)}, "model.width was 8 and is now 4"),
        ({"folds": 2}, "folds was null and is now 2"),
        ({"data": toy_data(seed=1)}, "the data changed"),
        ({"resume": False}, "pass --(resume|overwrite)"),
    ],
)
def test_changed_data_or_settings_are_refused(change, message, finished, tmp_path):
    options = OPTIONS | {"data": toy_data(), "out": tmp_path}
    quick_fit(**options) if finished else interrupted(2, **options)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(IsthmusError, match=message):
        quick_fit(**options | {"resume": True} | change)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_resuming_a_finished_run_trains_nothing(tmp_path, monkeypatch):
    run = quick_fit(toy_data(), out=tmp_path)
    monkeypatch.setattr(Loop, "_train", None)
    assert same_bits(quick_fit(toy_data(), out=tmp_path, resume=True, report=True), run)
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-999] + b"?" * 999])
def test_a_damaged_checkpoint_is_refused(damage, tmp_path):
    interrupted(1, toy_data(), out=tmp_path)
    with pytest.raises(IsthmusError, match=r"unfinished.*--resume"):
        load_run(tmp_path, Pool)
    file = tmp_path / "checkpoint.safetensors"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(IsthmusError, match=r"checkpoint\.safetensors is damaged"):
        quick_fit(toy_data(), out=tmp_path, resume=True)
    assert same_bits(quick_fit(toy_data(), out=tmp_path, overwrite=True), quick_fit(toy_data()))


def test_two_jobs_cannot_write_one_run(tmp_path):
    refused = []

    def loss(ops, outputs, labels):
        with pytest.raises(IsthmusError, match="another job is writing") as error:
            quick_fit(toy_data(), out=tmp_path, overwrite=True)
        refused.append(error)
        return outputs * outputs

    quick_fit(toy_data(), out=tmp_path, loss=loss, steps=1)
    assert len(refused) == 1
    assert load_run(tmp_path, Pool).record["training"]["loss"] == "loss"


def test_a_nan_loss_keeps_the_last_good_checkpoint(every_epoch, tmp_path):
    poison = iter([1, 1, np.nan, 1, 1])

    def loss(ops, outputs, labels):
        return outputs * outputs * next(poison)

    with pytest.raises(
        IsthmusError, match=r"(?s)nan at step 1 of epoch 3; .*learning rate.*checkpoint stays"
    ):
        quick_fit(toy_data(), out=tmp_path, loss=loss, epochs=4)
    salvaged = load_run(tmp_path / "last-good", Pool)
    assert len(salvaged.metrics["epochs"]) == 2
    assert np.isfinite(salvaged.predict(toy_data())).all()
    resumed = quick_fit(toy_data(), out=tmp_path, loss=loss, epochs=4, resume=True)
    assert same_bits(resumed, quick_fit(toy_data(), loss=lambda ops, outputs, _: outputs * outputs, epochs=4))


def test_checkpoints_come_less_often_on_a_slow_disk(tmp_path, monkeypatch):
    clock, writes, serialized = [0.0], [], checkpoint.serialized

    def slowly(arrays):
        writes.append(clock[0])
        clock[0] += 1
        return serialized(arrays)

    def ten_seconds(ops, outputs, labels):
        clock[0] += 10
        return outputs * outputs

    monkeypatch.setattr(checkpoint, "monotonic", lambda: clock[0])
    monkeypatch.setattr(checkpoint, "serialized", slowly)
    quick_fit(toy_data(), out=tmp_path, loss=ten_seconds, epochs=12)
    assert writes == [10, 61, 112]


def test_early_stopping_keeps_the_best_epoch_and_survives_a_resume(every_epoch, tmp_path):
    splits = {"train": range(20), "valid": range(20, 30), "test": range(30, 40)}
    data = toy_data(lambda x: x * np.repeat([1, -1, 1], [20, 10, 10]), splits=splits)
    options = {"epochs": 40, "lr": 0.03, "patience": 3}
    run = quick_fit(data, **options)
    epochs = len(run.metrics["epochs"])
    assert epochs == run.metrics["best_epoch"] + 3 < 40
    interrupted(epochs - 1, data, out=tmp_path, **options)
    resumed = quick_fit(data, out=tmp_path, resume=True, **options)
    assert losses_of(resumed) == losses_of(run)
    assert same_bits(resumed, run)
