"""Make a deck of slides from each chapter."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, help="the directory to write (default: slides/ inside the built book)")


def run(arguments: argparse.Namespace) -> None:
    from course_lib import publishing

    for deck in publishing.build_slides(arguments.out):
        print(deck.resolve().as_uri())
