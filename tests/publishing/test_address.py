import subprocess

import pytest

from course_lib.publishing.address import Address, pin_address, push

URL = "https://github.com/owner/name"


def git(directory, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=directory, text=True).strip()


@pytest.fixture
def clone(tmp_path):
    git(tmp_path, "init", "-q", "--bare", "origin.git")
    git(tmp_path, "init", "-q", "-b", "main", "clone")
    root = tmp_path / "clone"
    (root / "solutions").mkdir()
    (root / "solutions/a.py").touch()
    for arguments in (
        "config user.name test",
        "config user.email test@example.org",
        "remote add origin ../origin.git",
        "add .",
        "commit -qm first",
        "tag autumn",
    ):
        git(root, *arguments.split())
    return root


@pytest.mark.parametrize(
    "url_text",
    [URL, f"{URL}.git", f"{URL}/", "github.com/owner/name", "git@github.com:owner/name.git"],
)
def test_an_address_is_pinned_to_the_commit_or_a_tag(url_text, clone):
    assert pin_address(url_text, None, clone) == Address(URL, git(clone, "rev-parse", "HEAD"))
    assert pin_address(url_text, "autumn", clone).pip_source == f"git+{URL}@autumn"


@pytest.mark.parametrize(
    ("url", "ref", "cause"),
    [
        ("", None, "--repo"),
        (f"{URL}/tree/main", None, "--repo"),
        ('https://example.org/"; import os', None, "--repo"),
        ("https://me:token@github.com/owner/name", None, "token"),
        (URL, "main", "A branch is not accepted"),
    ],
)
def test_a_mutable_or_private_address_is_rejected(url, ref, cause, clone):
    with pytest.raises(ValueError, match=cause):
        pin_address(url, ref, clone)


def test_an_uncommitted_edit_is_rejected(clone):
    (clone / "solutions/a.py").write_text("changed")
    with pytest.raises(ValueError, match=r"a\.py differs"):
        pin_address(URL, None, clone)


def test_pushing_adds_to_gh_pages_and_never_moves_a_tag(clone, tmp_path):
    (directory := clone / "_build/published").mkdir(parents=True)
    (clone / ".git/info/exclude").write_text("_build\n")
    for text in ("first", "second"):
        (directory / "index.html").write_text(text)
        push(directory, Address(URL, "autumn"), clone)
    origin = tmp_path / "origin.git"
    assert git(origin, "ls-tree", "-r", "--name-only", "gh-pages") == "index.html"
    shown = [
        git(origin, "show", f"{ref}:index.html")
        for ref in ("published-autumn", "gh-pages~", "gh-pages")
    ]
    assert shown == ["first", "first", "second"] and not git(clone, "status", "--short")
