"""Train on the sample molecules with one backend, and reproduce the predictions with the others."""

import tempfile
from pathlib import Path

import numpy as np

import isthmus

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "run")
    isthmus.fit(
        "sample", "graph-transformer", backend="pyg", epochs=10, batch_size=32, out=path, report=False
    )
    run = isthmus.load_run(path)

print(f"Trained with pyg: test RMSE {run.metrics['test']:.3f}")
trained = run.predict("sample", "pyg")
for backend in ("jax", "reference"):
    difference = np.abs(run.predict("sample", backend) - trained).max()
    print(f"{backend} reproduces all {len(trained):,} predictions to within {difference:.0e}")
    if not difference < 1e-4:
        raise SystemExit("The backends disagree.")
