import tomllib

from course_lib.storage import REPOSITORY

SETTINGS = tomllib.loads((REPOSITORY / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]


def test_the_wheel_lists_every_package_and_data_file():
    """An editable install finds unlisted files, so no other test would notice."""
    packages = {REPOSITORY / name.replace(".", "/") for name in SETTINGS["packages"]}
    patterns = ["*.py", *SETTINGS["package-data"]["*"]]
    listed = {path for root in packages for pattern in patterns for path in root.glob(pattern)}
    files = {
        path
        for path in (REPOSITORY / "course_lib").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    assert len(files) > 200 and not files - listed
