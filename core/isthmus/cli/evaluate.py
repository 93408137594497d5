"""Score a run on a data set.

On the run's own data, this scores its saved test split, or each graph by the fold that held it out. On
other data it scores every graph, and counts those that were in the training set.
"""

import json
from argparse import ArgumentParser, Namespace

from isthmus.cli import options


def configure(parser: ArgumentParser) -> None:
    options.add_run(parser)
    options.add_data(parser)
    options.add_backend(parser)
    options.add_json(parser)


def run(arguments: Namespace) -> int:
    from dataclasses import asdict

    from isthmus.registry import get_backend
    from isthmus.training import load_run

    evaluation = load_run(arguments.run).evaluate(
        arguments.data, get_backend(arguments.backend, arguments.device), **options.reading(arguments)
    )
    fields = asdict(evaluation) | {"bounds": evaluation.bounds and evaluation.bounds._asdict()}
    print(json.dumps(fields, indent=2) if arguments.json else evaluation)
    return 0
