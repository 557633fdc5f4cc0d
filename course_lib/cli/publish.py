"""Make the directory to host: the site, a PDF, the slides, and notebooks for Colab."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--repo", metavar="URL", help="what students install from (default: that in _config.yml)")
    add("--ref", help="the tag or commit that they install (default: the present commit)")
    add("--out", type=Path, help="the directory to write (default: _build/published)")
    add("--no-execute", action="store_true", help="use the committed notebooks' outputs")
    add("--push", action="store_true", help="then push it to origin's gh-pages, and tag it there")


def run(arguments: argparse.Namespace) -> None:
    from course_lib import publishing, storage

    directory, address = publishing.publish(
        arguments.repo, arguments.ref, arguments.out, execute=not arguments.no_execute
    )
    print(f"The edition is in {directory}. Its notebooks install {address.pip_source}.")
    if arguments.push:
        publishing.push(directory, address, storage.REPOSITORY)
        print(f"It is pushed to gh-pages, and tagged {address.tag}.")
    elif address.on_github:
        print(f"Its Colab buttons work once it is in that repository as {address.tag}: add --push.")
    else:
        print("It has no Colab buttons, since Colab opens notebooks from GitHub only.")
