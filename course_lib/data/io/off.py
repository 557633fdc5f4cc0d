"""The OFF mesh format."""

import re
from pathlib import Path

from .columns import normalise_colors
from .delimited import read_text
from .point_file import PointFile, check_count, triangulate_polygons
from .text_rows import TextRows


def read_off(path: Path) -> PointFile:
    """Read an OFF, COFF or NOFF file, without merging or reordering vertices."""
    # ModelNet writes the counts directly after the keyword, as in "OFF3514 3546 0".
    text = read_text(path)
    keyword = re.search(r"(?mi)^[ \t]*(C?)(N?)OFF", text)
    if not keyword:
        raise ValueError("it does not start with OFF.")
    rows = TextRows.from_text(text[: keyword.start()] + text[keyword.end() :])
    point_count, face_count = map(int, rows[:1].parse_columns(range(2), int)[0])
    vertices, faces = rows[1 : 1 + point_count], rows[1 + point_count :][:face_count]
    check_count(len(vertices), point_count)
    check_count(len(faces), face_count, "faces")
    has_colors, has_normals = map(bool, keyword.groups())
    values = vertices.parse_columns(range(3 * (1 + has_colors + has_normals)))
    sizes = faces.parse_columns(range(1), int)[:, 0]
    return PointFile(
        values[:, :3],
        colors=normalise_colors(values[:, -3:]) if has_colors else None,
        normals=values[:, 3:6] if has_normals else None,
        faces=triangulate_polygons(faces.parse_ragged(sizes), sizes),
    )
