"""Finding real data sets, and downloading and preparing those that are not there yet."""

import hashlib
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from course_lib.storage import atomic_write, get_cache_directory

Arrays = Mapping[str, np.ndarray]
_CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError)


class _DirectoryArchive:
    """A directory of unzipped files, with the interface of a ``ZipFile``."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def namelist(self) -> list[str]:
        return [str(path) for path in self.root.rglob("*") if path.is_file()]

    def read(self, member: str) -> bytes:
        return Path(member).read_bytes()


Files = Any  # a ZipFile or a _DirectoryArchive


def list_search_directories(name: str) -> list[Path]:
    """List where a data set may be: under ``$COURSE_DATA``, and last in the cache."""
    user_directory = os.environ.get("COURSE_DATA")
    return ([Path(user_directory) / name] if user_directory else []) + [
        get_cache_directory() / name
    ]


def read_prepared(prepared: str, keys: str, prepare: Callable[[], Arrays]) -> list[np.ndarray]:
    """Return the arrays of a prepared file, which is created in the cache if it does not exist.

    Args:
        prepared: The data set's directory and its file, such as ``"psb/psb_2048.npz"``.
        keys: The names of the arrays to return, separated by spaces.
        prepare: Makes all the arrays from the original files.
    """
    name, file = prepared.split("/")
    candidates = [directory / file for directory in list_search_directories(name)]
    path = next((candidate for candidate in candidates if candidate.exists()), candidates[-1])
    if not path.exists():
        prepared_arrays = prepare()
        with atomic_write(path) as temporary_path:
            np.savez(temporary_path, **prepared_arrays)  # type: ignore[arg-type]
    try:
        with np.load(path) as arrays:
            return [arrays[key] for key in keys.split()]
    except _CORRUPTION_ERRORS as error:
        raise ValueError(f"{path} is damaged ({error}). Delete it and load again.") from error


@dataclass(frozen=True)
class Source:
    """A data set that can be downloaded as a zip file."""

    title: str
    prepared: str
    """Its directory and its prepared file."""
    url: str
    terms: str
    convert: Callable[[Files], Arrays]
    """Converts the original files into the arrays of the prepared one."""
    serialise_content: Callable[[Arrays], bytes] | None
    """What to take the checksum of, if not the zip itself: GitHub's change from day to day."""
    sha256: str
    unzipped_pattern: str = ""
    """A pattern that one of the original files matches, if they may be used unzipped."""

    def read(self, keys: str) -> list[np.ndarray]:
        """Return arrays from unzipped files, the prepared file, a local zip or a download."""
        for directory in (
            list_search_directories(Path(self.prepared).parent.name)
            if self.unzipped_pattern
            else []
        ):
            if any(directory.rglob(self.unzipped_pattern)):
                arrays = self._extract(directory)
                return [arrays[key] for key in keys.split()]
        return read_prepared(self.prepared, keys, self._prepare)

    def compute_checksum(self, arrays: Arrays, archive: Path) -> str:
        if self.serialise_content:
            return hashlib.sha256(self.serialise_content(arrays)).hexdigest()
        with archive.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _prepare(self) -> Arrays:
        print(self.terms, file=sys.stderr)
        directories = list_search_directories(Path(self.prepared).parent.name)
        if local_archives := [
            archive for directory in directories for archive in sorted(directory.glob("*.zip"))
        ]:
            return self._extract(local_archives[0])
        archive = directories[-1] / "download.partial"
        try:
            self._download(archive)
            return self._extract(archive)
        finally:
            archive.unlink(missing_ok=True)

    def _download(self, archive: Path) -> None:
        import pooch

        archive.parent.mkdir(parents=True, exist_ok=True)
        try:
            pooch.HTTPDownloader(progressbar=True)(self.url, str(archive), None)
        except OSError as error:
            raise OSError(
                f"Could not download {self.title} ({type(error).__name__}). Download {self.url} "
                f"manually into {archive.parent}, or set COURSE_DATA to a directory with "
                f"{self.prepared}."
            ) from error

    def _extract(self, archive: Path) -> Arrays:
        advice = f"Download {self.url} again."
        try:
            with (
                nullcontext(_DirectoryArchive(archive))
                if archive.is_dir()
                else zipfile.ZipFile(archive) as files
            ):
                arrays = self.convert(files)
        except _CORRUPTION_ERRORS as error:
            cause = str(error).rstrip(".")
            kind = "copy" if archive.is_dir() else "zip file"
            raise ValueError(
                f"{archive} is not a complete {kind} of {self.title} ({cause}). {advice}"
            ) from error
        if self.compute_checksum(arrays, archive) != self.sha256:
            raise ValueError(
                f"{archive} fails its checksum: it is not the course's {self.title}. {advice}"
            )
        return arrays


def find_members(files: Files, pattern: str) -> list[str]:
    """Return the sorted paths in a zip that end as in ``pattern``."""
    # An archive made on a Mac has a hidden "._name" beside every file.
    visible = (member for member in files.namelist() if not Path(member).name.startswith("."))
    if members := sorted(member for member in visible if Path(member).match(pattern)):
        return members
    raise ValueError(f"it holds no {pattern}")
