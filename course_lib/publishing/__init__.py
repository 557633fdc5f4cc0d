"""From the sources to what readers get: notebooks, exercises, the site and slides."""

from importlib.util import find_spec

if not all(find_spec(package) for package in ("jupyter_book", "jupytext")):
    raise ValueError(
        'This command needs a clone of the course and its book tools: pip install -e ".[book]"'
    )

from .address import push
from .book import build_book, create_local_server
from .chapters import execute_chapters
from .edition import publish
from .exercises import write_exercises
from .slides import build_slides

__all__ = [
    "build_book",
    "build_slides",
    "create_local_server",
    "execute_chapters",
    "publish",
    "push",
    "write_exercises",
]
