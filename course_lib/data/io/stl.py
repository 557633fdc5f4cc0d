"""The STL mesh format."""

from pathlib import Path

import numpy as np

from .delimited import read_text
from .point_file import PointFile, check_padding, read_records
from .text_rows import TextRows

_TRIANGLE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attribute", "<u2")])


def read_stl(path: Path) -> PointFile:
    """Read a text or binary STL file, with three unmerged vertices per triangle."""
    content = path.read_bytes()
    count, body = int.from_bytes(content[80:84], "little"), memoryview(content)[84:]
    if 0 in content:  # "solid" does not imply text, since a binary header may start with it
        triangles = read_records(body, _TRIANGLE, count, "triangles")
        check_padding(body[triangles.nbytes :])
        points = triangles["vertices"].astype(np.float64).reshape(-1, 3)
    else:
        rows = TextRows.from_text(read_text(path))
        keywords = rows.get_keywords()
        points = rows[keywords == "vertex"].parse_columns(range(1, 4))
        if "endsolid" not in keywords[-2:] or len(points) != 3 * (keywords == "facet").sum():
            raise ValueError("it is truncated: it must have 3 vertices per facet, then endsolid.")
    return PointFile(points, faces=np.arange(len(points)).reshape(-1, 3))
