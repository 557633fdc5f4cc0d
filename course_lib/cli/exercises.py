"""Generate the students' notebooks from solutions/, keeping any that were edited."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to ``parser``."""
    add = parser.add_argument
    add("--set", metavar="NN", help="only this set, or the .py file of a private one")
    add("--out", type=Path, help="output directory (default: exercises/, or handout/ if private)")
    add("--repo", metavar="URL", help="where the set-up cell installs the current commit from")


def run(arguments: argparse.Namespace) -> None:
    """Write the notebooks that ``arguments`` select, and print the status of each."""
    from course_lib import publishing

    statuses = publishing.write_exercises(arguments.out, arguments.set, arguments.repo)
    for path, status in statuses.items():
        print(f"{path if arguments.set else path.name}: {status}")
