"""Train a model on a data set, and save the run.

A recipe names a model and its training settings, and the other options override it.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from isthmus.cli import options

_PASSED_ON = (
    *("out", "overwrite", "resume", "report", "start", "recipe", "device", "seed"),
    *("epochs", "steps", "patience", "batch_size", "lr", "split", "folds", "ensemble"),
)


def configure(parser: ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument("--out", metavar="RUN", required=True, help="the folder to write")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in that folder")
    parser.add_argument("--resume", action="store_true", help="continue this same command where it stopped")
    parser.add_argument("--no-report", dest="report", action="store_false", help="write no report.html")
    parser.add_argument("--from", dest="start", metavar="RUN", help="fine-tune this run's model")
    parser.add_argument(
        "--recipe", metavar="R", help="such as molecules or dgl-tutorial; default: what suits the data"
    )
    parser.add_argument(
        "--model",
        metavar="M",
        help="gcn, sage, gin, gatv2, gated-gcn, gps, graph-transformer, graph-network or a plugin's",
    )
    options.add_backend(parser)
    parser.add_argument(
        "--distributed", action="store_true", help="share each batch among the workers of torchrun or srun"
    )
    parser.add_argument("--seed", metavar="S", type=int, default=0, help="for weights and batch order")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--epochs", metavar="N", type=int, help="passes over the training data")
    length.add_argument("--steps", metavar="N", type=int, help="optimiser updates")
    parser.add_argument("--patience", metavar="N", type=int, help="stop after N epochs with no gain")
    parser.add_argument("--batch-size", metavar="N", type=int, help="graphs in a step")
    parser.add_argument("--lr", metavar="X", type=float, help="the learning rate")
    parser.add_argument(
        "--split",
        choices=("scaffold", "random", "ordered"),
        help="default: the data's own split, else scaffold for molecules, else random",
    )
    parser.add_argument("--folds", metavar="K", type=int, help="cross-validate, and keep the K models")
    parser.add_argument("--ensemble", metavar="N", type=int, help="train N models, with consecutive seeds")
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        type=_assignment,
        action="append",
        default=[],
        help="a setting of the model or of training, such as width=64 or schedule=cosine; may be repeated",
    )


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key.strip().replace("-", "_"), value.strip()


def run(arguments: Namespace) -> int:
    from isthmus.registry import get_backend
    from isthmus.training import fit, folder
    from isthmus.training.metrics import Bounds, Score
    from isthmus.training.planning import overlap_note

    given = {name: getattr(arguments, name) for name in _PASSED_ON} | options.reading(arguments)
    joined = (
        get_backend(arguments.backend, arguments.device, distributed=True) if arguments.distributed else None
    )
    given |= {"backend": joined or arguments.backend, "settings": dict(arguments.set)}
    trained = fit(arguments.data, arguments.model, **given)
    if joined and not joined.workers.leads:
        return 0
    metrics, out, models = trained.metrics, Path(arguments.out), len(trained.members)
    saved = (
        f"epoch {metrics['best_epoch']} of {len(metrics['epochs'])}" if models == 1 else f"{models} models"
    )
    print(f"Saved {saved} in {out}")
    for part, title in (("valid", "valid"), ("test", "out-of-fold" if "folds" in metrics else "test")):
        left_out, bounds = (metrics.get(key, {}).get(part, ()) for key in ("left_out", "bounds"))
        if metrics[part] is not None or left_out:
            print(
                title, Score(metrics["metric"], metrics[part], left_out, Bounds(**bounds) if bounds else None)
            )
    if "folds" in metrics:
        print("by fold", *("undefined" if score is None else f"{score:#.4g}" for score in metrics["folds"]))
    if trained.record["start"]:
        print(overlap_note(trained))
    if unusable := trained.record["data"]["unusable"]:
        print(f"Unusable rows: {unusable:,}, listed in {out / folder.UNUSABLE}")
    if (out / folder.REPORT).exists():
        print(f"Report: {out / folder.REPORT}")
    return 0
