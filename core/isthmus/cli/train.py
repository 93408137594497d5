"""Train a model on a data set, and save the run.

A recipe names a model and its training settings, and the other options override it.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from isthmus.cli import options


def configure(parser: ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument("--out", metavar="RUN", required=True, help="the folder to write")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in that folder")
    parser.add_argument("--recipe", metavar="R", help="dgl-tutorial or jraph-tutorial")
    parser.add_argument("--model", metavar="M", help="graph-network, graph-transformer or a plugin's")
    options.add_backend(parser)
    parser.add_argument("--device", metavar="D", help="such as cpu or cuda:0; default: the backend's best")
    parser.add_argument("--seed", metavar="S", type=int, default=0, help="for weights and batch order")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--epochs", metavar="N", type=int, help="passes over the training data")
    length.add_argument("--steps", metavar="N", type=int, help="optimiser updates")
    parser.add_argument("--batch-size", metavar="N", type=int, help="graphs in a step")
    parser.add_argument("--lr", metavar="X", type=float, help="the learning rate")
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
    from isthmus.training import fit
    from isthmus.training.metrics import Score

    names = ("out", "overwrite", "recipe", "backend", "device", "seed", "epochs", "steps", "batch_size", "lr")
    given = {name: getattr(arguments, name) for name in names}
    metrics = fit(arguments.data, arguments.model, settings=dict(arguments.set), **given).metrics
    print(f"Saved epoch {metrics['best_epoch']} of {len(metrics['epochs'])} in {arguments.out}")
    for part in ("valid", "test"):
        left_out = metrics.get("left_out", {}).get(part, ())
        if metrics[part] is not None or left_out:
            print(f"{part} {Score(metrics['metric'], metrics[part], left_out)}")
    return 0
