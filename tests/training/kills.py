"""Run as a script: trains in forked children, and kills each at a seeded random moment of its run."""

import os
import signal
import sys
import time
import traceback
from pathlib import Path

import numpy as np

from isthmus.training import checkpoint, load_run
from training.toy import Pool, quick_fit, toy_data

KILLS = 10


def train(out, **options):
    return quick_fit(toy_data(), out=out, **{"epochs": 5, "batch_size": 8, "folds": 2, "lr": 0.03} | options)


def forked(out, **options):
    if child := os.fork():
        return child
    try:
        train(out, **options)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def finish(out, **options):
    start = time.monotonic()
    assert os.waitpid(forked(out, **options), 0)[1] == 0
    return time.monotonic() - start


def main(home):
    checkpoint.MIN_SECONDS, checkpoint.TIME_SHARE = 0, np.inf  # After every epoch, so that kills hit writes.
    earlier = train(home / "earlier", seed=1)
    seconds, rng, killed = finish(home / "unbroken"), np.random.default_rng(0), 0
    while killed < KILLS:
        out, replacing = home / f"attempt-{rng.integers(10**9)}", bool(killed % 2)
        if replacing:
            earlier.save(out)
        child = forked(out, overwrite=replacing)
        time.sleep(rng.uniform(0, seconds))
        os.kill(child, signal.SIGKILL)
        if os.WIFSIGNALED(os.waitpid(child, 0)[1]):
            if replacing:
                load_run(out, Pool).save(home / f"between-{killed}")
            finish(out, resume=True, overwrite=replacing)
            out.rename(home / f"killed-{killed}")
            killed += 1


if __name__ == "__main__":
    main(Path(sys.argv[1]))
