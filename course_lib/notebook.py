"""What the generated cells of every notebook call."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def set_up(drive_folder: str = "") -> None:
    """Prepare a Colab machine. Anywhere else this does nothing.

    Args:
        drive_folder: A directory of your Google Drive for data sets and checkpoints, which would
            otherwise be lost with Colab's disk when the connection drops.
    """
    if "google.colab" not in sys.modules:
        return
    from google.colab import drive, output

    output.enable_custom_widget_manager()  # for pythreejs
    if drive_folder:
        drive.mount("/content/drive")
        os.environ["COURSE_HOME"] = str(Path("/content/drive/MyDrive") / drive_folder)


@contextmanager
def check_claims() -> Iterator[None]:
    """Run assertions about the text's results. A failure prints a note, and raises nothing.

    A reader who changes a setting gets other results, and must be able to continue. The tests set
    ``COURSE_STRICT_CLAIMS``, with which the failure is raised.
    """
    try:
        yield
    except Exception as error:  # with other settings, a claim may also index past an end
        if os.environ.get("COURSE_STRICT_CLAIMS"):
            raise
        statement = traceback.extract_tb(error.__traceback__)[1].line  # in the with block
        print(
            "This run differs from the one that the text describes, as it will if you changed a "
            f"setting. The first claim that does not hold:\n    {statement}"
        )
