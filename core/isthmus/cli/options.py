"""Arguments that several commands take."""

from argparse import ArgumentParser


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a folder written by `isthmus train`")


def add_data(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a path, or a name such as ogbg-molhiv, MUTAG or sample")


def add_backend(parser: ArgumentParser) -> None:
    parser.add_argument("--backend", metavar="B", help="default: ISTHMUS_BACKEND, or the best one installed")


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
