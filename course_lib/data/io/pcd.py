"""The PCD format of the Point Cloud Library (PCL)."""

import struct
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .columns import (
    NORMAL,
    RGB,
    Fields,
    cast_integers,
    cast_labels,
    from_fields,
    split_fields,
    to_fields,
    to_records,
)
from .point_file import PointFile, check_count, check_padding, read_records, split_header
from .text_rows import TextRows

type _Layout = list[tuple[str, np.dtype, int]]  # each field's name, type and element count

_PADDING = "_"
_MAX_LZF_RATIO = 88  # a back reference of 3 bytes expands to at most 264


def read_pcd(path: Path, columns: Sequence[str] | None = None) -> PointFile:
    """Read a text, binary or compressed PCD file."""
    header, body = split_header(path, "DATA")
    layout, point_count = _parse_header(header)
    if sum(count for *_, count in layout) > _MAX_LZF_RATIO * len(body):
        raise ValueError("it is truncated: its data is shorter than the COUNT of one point.")
    if "binary_compressed" in header[-1]:
        fields = _read_compressed_body(body, layout, point_count)
    elif "binary" in header[-1]:
        dtype = np.dtype([("", dtype, (count,)) for _, dtype, count in layout])
        records = read_records(body, dtype, point_count)
        check_padding(body[records.nbytes :])
        fields = {name: records[f"f{index}"] for index, (name, *_) in enumerate(layout)}
    else:
        rows = TextRows.from_text(str(body, "utf-8", "replace"), len(header) + 1)
        fields = _read_text_body(rows, layout, point_count)
    return from_fields({name: v[:, 0] for name, v in fields.items() if v.shape[1] == 1}, columns)


def _parse_header(lines: list[str]) -> tuple[_Layout, int]:
    """Return the layout and the point count. As in PCL, only the field names are required."""
    entries = {tokens[0]: tokens[1:] for tokens in map(str.split, lines) if tokens}
    names = entries.get("FIELDS") or entries.get("COLUMNS", [])
    sizes, kinds, counts = (
        entries.get(key, [default] * len(names))
        for key, default in (("SIZE", "4"), ("TYPE", "F"), ("COUNT", "1"))
    )
    if not 0 < len(names) == len(sizes) == len(kinds) == len(counts):
        raise ValueError("its header must list FIELDS, and one SIZE, TYPE and COUNT for each.")
    width, height = (int(entries.get(key, ["1"])[0]) for key in ("WIDTH", "HEIGHT"))
    layout = [
        (name, np.dtype(f"<{kind[0].lower()}{size}"), int(count))
        for name, size, kind, count in zip(names, sizes, kinds, counts, strict=True)
    ]
    point_count = int(entries["POINTS"][0]) if "POINTS" in entries else width * height
    if point_count <= 0:
        raise ValueError("it has no points.")
    return layout, point_count


def _read_compressed_body(body: memoryview, layout: _Layout, point_count: int) -> Fields:
    """Decompress an LZF block that holds one field after another, without padding fields."""
    import lzf

    layout = [field for field in layout if field[0] != _PADDING]
    compressed_size, size = struct.unpack_from("<II", body)
    check_count(min(len(body) - 8, compressed_size), compressed_size, "compressed bytes")
    check_count(size // sum(dtype.itemsize * count for _, dtype, count in layout), point_count)
    compressed = bytes(body[8:][:compressed_size])
    data = lzf.decompress(compressed, min(size, _MAX_LZF_RATIO * compressed_size))
    if not data or len(data) != size:
        raise ValueError(f"its data does not decompress to the declared {size:,} bytes.")
    record = np.frombuffer(data, [("", dtype, (point_count, n)) for _, dtype, n in layout], 1)
    return {name: record[f"f{index}"][0] for index, (name, *_) in enumerate(layout)}


def _read_text_body(rows: TextRows, layout: _Layout, point_count: int) -> Fields:
    check_count(len(rows), point_count)
    column_count = sum(count for *_, count in layout)
    check_count(rows[:1].count_tokens()[0], column_count, "values per point in COUNT")
    values, start, fields = rows.parse_columns(range(column_count)), 0, {}
    for name, dtype, count in layout:
        fields[name] = cast_integers(values[:, start : start + count], dtype)
        if name in ("rgb", "rgba"):
            # Whatever the declared TYPE, writers print the bits as an integer or as a float.
            if all(line.split()[start].removeprefix("-").isdecimal() for line in rows.lines):
                fields[name] = fields[name].astype(np.int64)
            elif (np.isnan(fields[name][:, 0]) & (np.isnan(values).sum(axis=1) == 1)).any():
                warnings.warn(f"{name} is printed as NaN, so the colours are lost.", stacklevel=2)
                del fields[name]
        start += count
    return fields


def write_pcd(path: Path, cloud: PointFile) -> None:
    """Write ``cloud`` as binary PCD, with PCL's field names."""
    renamed = dict(zip(NORMAL, ("normal_x", "normal_y", "normal_z"), strict=True))
    fields = {renamed.get(n, n): values for n, values in to_fields(cloud).items() if n not in RGB}
    if cloud.colors is not None:
        packed = np.rint(255 * cloud.colors) @ [1 << 16, 1 << 8, 1]
        fields["rgb"] = packed.astype("<u4").view("<f4")
    if cloud.labels is not None:  # PCL's label type is unsigned
        fields["label"] = cast_integers(cast_labels(cloud.labels, np.int32), np.uint32)
    header = (
        f"VERSION 0.7\nFIELDS {' '.join(fields)}\n"
        f"SIZE {' '.join(str(values.itemsize) for values in fields.values())}\n"
        f"TYPE {' '.join(values.dtype.kind.upper() for values in fields.values())}\n"
        f"COUNT{' 1' * len(fields)}\nWIDTH {len(cloud.points)}\nHEIGHT 1\n"
        f"VIEWPOINT 0 0 0 1 0 0 0\nPOINTS {len(cloud.points)}\nDATA binary\n"
    )
    with path.open("wb") as file:
        file.write(header.encode())
        file.writelines(to_records(chunk).data for chunk in split_fields(fields))
