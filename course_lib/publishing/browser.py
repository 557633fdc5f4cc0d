"""Finding Chromium. As a script, this succeeds if one is installed."""

import os
import shutil

FLAGS = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-quic"]


def find_chromium() -> str | None:
    """Return the path of Chromium, or None, for which Playwright uses its own copy."""
    names = ["chromium", "chromium-browser", "google-chrome", "chrome"]
    return os.environ.get("COURSE_CHROMIUM") or next(filter(None, map(shutil.which, names)), None)


if __name__ == "__main__":
    raise SystemExit(find_chromium() is None)
