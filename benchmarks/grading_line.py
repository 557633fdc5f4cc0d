"""How long ``course grade`` takes for a class of 200, from a cold start and with its defaults."""

import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from generated_class import FULL_SCORES, SET_NUMBER, generate_submissions, write_class

CLASS_SIZE, TARGET_MINUTES = 200, 10


def report() -> str:
    """Grade the class twice, verify its scores, and return the text for docs/performance.md."""
    with tempfile.TemporaryDirectory() as directory:
        archive, output_directory = Path(directory) / "submissions.zip", Path(directory) / "grades"
        expected, seconds = write_class(archive, CLASS_SIZE), []
        arguments = ["grade", str(archive), "--set", SET_NUMBER, "--out", str(output_directory)]
        for _ in range(2):
            start_time = time.perf_counter()
            command = [sys.executable, "-m", "course_lib", *arguments]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            seconds.append(time.perf_counter() - start_time)
        rows = csv.DictReader((output_directory / "grades.csv").read_text("utf-8-sig").splitlines())
        if {
            row["name"]: {task: int(row[task]) for task in FULL_SCORES} for row in rows
        } != expected:
            raise SystemExit("The generated class did not get its expected scores.")
    return (
        f"A class of {CLASS_SIZE}, in equal parts of {len(list(generate_submissions()))} kinds of "
        f"submission, gets exactly its expected scores in **{seconds[0] / 60:.1f} minutes** "
        f"(target {TARGET_MINUTES}{', missed' * (seconds[0] > 60 * TARGET_MINUTES)}). A second "
        f"run, with nothing changed, takes {seconds[1]:.0f} s."
    )


if __name__ == "__main__":
    from tables import rewrite

    print(text := report())
    rewrite("make bench: grading", text)
