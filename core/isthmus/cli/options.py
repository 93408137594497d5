"""Arguments that several commands take."""

from argparse import ArgumentParser, Namespace
from typing import Any


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a folder written by `isthmus train`")


def add_data(parser: ArgumentParser) -> None:
    from isthmus.data.options import add_arguments

    parser.add_argument("data", metavar="DATA", help="a path, or a name such as ogbg-molhiv, MUTAG or sample")
    add_arguments(parser)


def reading(arguments: Namespace) -> dict[str, Any]:
    from isthmus.data.options import from_arguments

    return vars(from_arguments(arguments))


def add_backend(parser: ArgumentParser) -> None:
    parser.add_argument("--backend", metavar="B", help="default: ISTHMUS_BACKEND, or the best one installed")
    parser.add_argument("--device", metavar="D", help="such as cpu or cuda:0; default: the backend's best")


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
