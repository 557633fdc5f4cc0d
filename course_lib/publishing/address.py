"""Where a published copy lives, and the fixed version of the course that it installs."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

INSTALLED_PATHS = (
    "course_lib",
    "solutions",
    "pyproject.toml",
)  # these determine a student's checks


@dataclass(frozen=True)
class Address:
    url: str
    ref: str
    """The tag or commit that the notebooks install."""

    @property
    def pip_source(self) -> str:
        return f"git+{self.url}@{self.ref}"

    @property
    def tag(self) -> str:
        """The tag of the published directory, from which Colab opens the notebooks on GitHub."""
        return f"published-{self.ref[:12] if re.fullmatch('[0-9a-f]{40}', self.ref) else self.ref}"

    @property
    def on_github(self) -> bool:
        return self.url.startswith("https://github.com/")

    def get_colab_link(self, path: str) -> str:
        repository = urlsplit(self.url).path
        return f"https://colab.research.google.com/github{repository}/blob/{self.tag}/{path}"


def pin_address(url: str, ref: str | None, root: Path) -> Address:
    """Check that ``ref``, by default the present commit, is fixed and is what gets published."""
    url = re.sub(
        r"^(git@github\.com:|(https?://)?(www\.)?github\.com/)", "https://github.com/", url.strip()
    )
    parts = urlsplit(url.rstrip("/"))
    if "@" in parts.netloc:
        raise ValueError("That address holds a user name or a token, which would be published.")
    url = parts.geturl().removesuffix(".git") if parts.netloc == "github.com" else parts.geturl()
    url_pattern = r"(https?|file)://[\w.:~/%+-]+"
    if not re.fullmatch(
        r"https://github\.com/[\w.-]+/[\w.-]+" if parts.netloc == "github.com" else url_pattern, url
    ):
        raise ValueError(
            "Give the repository's address, as in --repo https://github.com/OWNER/NAME."
        )

    is_tag = (
        ref is not None and _query_git(root, "show-ref", "--verify", f"refs/tags/{ref}") is not None
    )
    is_commit = ref is None or re.fullmatch(r"[0-9a-f]{7,40}", ref)
    commit = (
        _query_git(root, "rev-parse", "--verify", f"{ref or 'HEAD'}^{{commit}}")
        if is_tag or is_commit
        else None
    )
    if commit is None or not re.fullmatch(r"[\w./-]*", ref or ""):
        raise ValueError(
            f"{ref or 'HEAD'} is no tag or commit of this clone. A branch is not accepted, "
            "since a later edit would change a running term's checks."
        )
    untracked = _query_git(
        root, "ls-files", "--others", "--exclude-standard", "--", *INSTALLED_PATHS
    )
    if (
        changed := _query_git(root, "diff", "--name-only", commit, "--", *INSTALLED_PATHS)
        or untracked
    ):
        raise ValueError(
            f"{changed.split()[0]} differs from {ref or 'the last commit'}, which students would "
            "install. Commit your changes first."
        )
    return Address(url, ref if ref and is_tag else commit)


def push(directory: Path, address: Address, root: Path) -> None:
    """Commit ``directory`` to the branch gh-pages of ``origin``, and tag it for the Colab buttons.

    The clone's own branches, tags and files stay as they are. A tag that exists is never moved.
    """

    def git(*arguments: str) -> str:
        process = subprocess.run(
            ["git", *arguments],
            cwd=root,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        if process.returncode:
            raise OSError(f"git failed: {' '.join(process.stderr.split())}")
        return process.stdout.strip()

    with tempfile.TemporaryDirectory() as temporary_path:
        environment = os.environ | {"GIT_INDEX_FILE": str(Path(temporary_path) / "index")}
        branch, tag = "refs/heads/gh-pages", f"refs/tags/{address.tag}"
        existing, parent = git("ls-remote", "origin", branch, tag).split(), []
        if branch in existing:
            git("fetch", "origin", branch)
            parent = ["-p", "FETCH_HEAD"]
        git(f"--work-tree={directory}", "add", "--all", "--force", ":/")
        commit = git("commit-tree", git("write-tree"), *parent, "-m", f"Publish {address.ref}")
        targets = [branch] if tag in existing else [branch, tag]
        git("push", "--atomic", "origin", *(f"{commit}:{target}" for target in targets))


def _query_git(root: Path, *arguments: str) -> str | None:
    process = subprocess.run(
        ["git", *arguments], cwd=root, capture_output=True, text=True, check=False
    )
    return None if process.returncode else process.stdout.strip()
