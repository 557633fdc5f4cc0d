"""The output directory: the seed, a record for each submission, and the generated reports."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from course_lib.storage import atomic_write, lock_directory

# Format 2 adds keys, all optional: "reports" to the settings; and "origin", "platform",
# "is_name_ambiguous" and "file_hashes" to a record.
FORMAT = 2
_SETTINGS_FILE = "grading.json"


def make_file_stem(name: str) -> str:
    """Return a file name for ``name`` that is unique to it, and valid on any file system."""
    safe_name = re.sub(r"\W+", "_", name).strip("_")[:50]
    return f"{safe_name}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def generate_seed() -> int:
    """Return a random seed for the private test cases. It is never 0, the public seed."""
    return 1 + secrets.randbelow(2**31)


class Store:
    """The directory of one problem set's grades.

    Args:
        directory: It is not created or changed before :meth:`lock`.
        set_name: The stem of the problem set's source.
        seed: Replaces the stored seed. By default a new directory gets a random one.

    Attributes:
        backups: The files that :meth:`write_report` has moved to ``backup/``.
    """

    def __init__(self, directory: Path, set_name: str, seed: int | None) -> None:
        self.directory, self.set_name, self.backups = directory, set_name, list[Path]()
        self.seed = self._read_settings().get("seed", generate_seed()) if seed is None else seed
        self._report_hashes: dict[str, str] = {}

    def _read_settings(self) -> dict[str, Any]:
        if not (self.directory / _SETTINGS_FILE).exists():
            for name in ("grades.csv", "summary.html", "written.html"):
                if (self.directory / name).exists():
                    raise ValueError(f"{self.directory} already has a {name}. Pass another --out.")
            return {}
        settings = _read_json(self.directory / _SETTINGS_FILE)
        if settings["set"] != self.set_name:
            raise ValueError(
                f"{self.directory} holds the grades of {settings['set']}. Pass another --out."
            )
        return settings

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the directory, and exclude other processes from it until the block ends."""
        with lock_directory(self.directory):
            self._report_hashes = self._read_settings().get("reports", {})
            self._write_settings()
            yield
            self._write_settings()

    def _write_settings(self) -> None:
        settings = {"set": self.set_name, "seed": self.seed, "reports": self._report_hashes}
        _write_json(settings, self.directory / _SETTINGS_FILE)

    def read_records(self) -> dict[str, dict[str, Any]]:
        """Return the stored records by name, in alphabetical order."""
        paths = (self.directory / "results").glob(f"*-{'[0-9a-f]' * 6}.json")
        records = sorted(map(_read_json, paths), key=lambda record: record["name"].casefold())
        return {record["name"]: record for record in records}

    def write_record(self, record: dict[str, Any]) -> None:
        """Write ``record``, replacing the one with the same name."""
        _write_json(record, self.directory / "results" / f"{make_file_stem(record['name'])}.json")

    @contextmanager
    def write_report(self, name: str) -> Iterator[Path]:
        """Yield a temporary path, which then replaces the report at the relative path ``name``.

        If the previous file is not exactly what grading wrote, it is moved to ``backup/`` first.
        """
        path = self.directory / name
        with atomic_write(path) as temporary_path:
            yield temporary_path
            new_hash = _hash_file(temporary_path)
            old_hash = _hash_file(path) if path.exists() else new_hash
            if old_hash not in (new_hash, self._report_hashes.get(name)):
                backup = self.directory / "backup" / f"{path.stem}.{old_hash[:6]}{path.suffix}"
                backup.parent.mkdir(exist_ok=True)
                self.backups.append(path.replace(backup))
        self._report_hashes[name] = new_hash


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_text("utf-8"))
        is_newer = contents["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is corrupt. Delete it and grade again.") from error
    if is_newer:
        raise ValueError(f"{path} was written by a newer version of the course. Upgrade it.")
    return contents


def _write_json(contents: dict[str, Any], path: Path) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(json.dumps(contents | {"format": FORMAT}, indent=1), "utf-8")
