"""Writing a saved run's report."""

import sys
from pathlib import Path

from isthmus.data import Dataset
from isthmus.data.files import atomic_file
from isthmus.training.folder import REPORT
from isthmus.training.planning import overlap_note
from isthmus.training.provenance import registered_name
from isthmus.training.run import Run
from isthmus.training.session import Session


def write_report(folder: Path, run: Run, dataset: Dataset, session: Session) -> None:
    """The run is already saved, so a failure here is only a warning."""
    try:
        page = _render(run, dataset, session)
        with atomic_file(folder / REPORT) as draft:
            draft.write_text(page, encoding="utf-8")
    except Exception as error:
        print(f"warning: the run is saved, but its report failed: {error!r}", file=sys.stderr)


def _render(run: Run, dataset: Dataset, session: Session) -> str:
    from isthmus.report import Findings, render_report

    part = "test" if len(run.folds[0]["test"]) else "valid"
    model, backend = registered_name(run.model) or type(run.model).__name__, run.record["backend"]
    facts = {
        "Model": model if len(run.members) == 1 else f"{model}, an ensemble of {len(run.members)}",
        "Backend": f"{backend['name']} on {backend['device']}, {backend['path']}",
        "Split": run.record["data"]["split"] + (f", {len(run.folds)} folds" if len(run.folds) > 1 else ""),
        "Seed": str(run.record["training"]["seed"]),
    }
    if origin := run.record["start"]:
        facts["Started from"] = f"A run on {origin['data']}. {overlap_note(run)}"
    models = run.metrics.get("members", [run.metrics])
    findings = Findings(
        dataset=dataset,
        title=dataset.name,
        facts=facts,
        histories=[each["epochs"] for each in models],
        best_epochs=[each["best_epoch"] for each in models],
        folds=[(fold["train"], fold[part]) for fold in run.folds],
        predictions=session.held_out(run, part)[1],
        scored_on="cross-validation" if len(run.folds) > 1 else part,
    )
    return render_report(findings)
