import struct

import numpy as np
import pytest
from pypcd4 import Encoding, PointCloud

from course_lib.data import read_points, write_points

POINTS = [[1, 2, 3], [4, 5, 6]]
FULL_HEADER = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 2\nHEIGHT 1\nPOINTS 2\n"


def encode_body(encoding, columns):
    """Return the DATA line and the data of (N, count) arrays, compressed as LZF literal runs."""
    if encoding == "ascii":
        rows = zip(*(column.tolist() for column in columns), strict=True)
        body = "".join(
            " ".join(str(v) for cell in row for v in cell) + "\n" for row in rows
        ).encode()
    elif encoding == "binary":
        body = np.hstack([column.view(np.uint8) for column in columns]).tobytes() + bytes(9)
    else:
        raw = b"".join(column.tobytes() for column in columns)
        body = struct.pack("<II", 2 * len(raw), len(raw)) + b"".join(bytes([0, b]) for b in raw)
    return f"DATA {encoding}\n".encode() + body


def get_coordinate_columns():
    return [column[:, None].copy() for column in np.array(POINTS, "<f4").T]


def test_reported_files(reported):
    assert read_points(reported / "version_dot5.pcd").points.shape == (4, 3)
    for name, color in (("bits", [128, 128, 224]), ("alpha", [100, 31, 77])):
        assert (
            (255 * read_points(reported / f"rgb_float_{name}.pcd").colors).round() == color
        ).all()
    with pytest.raises(ValueError, match="COUNT"):
        read_points(reported / "huge_count.pcd")


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
class TestEachEncoding:
    @pytest.mark.parametrize(
        "header",
        [
            "COLUMNS x y z\nPOINTS 2\n",
            "VERSION v.6\n\n# SIZE 8\n  FIELDS\tx y z \r\nSIZE 4 4 4\r\nWIDTH 2\r\nPOINTS 2\r\n",
            "FIELDS x y z\nSIZE 4 4 4\nTYPE Float F F\nHEIGHT 2\nWIDTH 1\n",
            f"\ufeff{FULL_HEADER}VIEWPOINT 0 0 0 1 0 0 0\n",
        ],
    )
    def test_optional_header_lines(self, read_content, encoding, header):
        content = header.encode() + encode_body(encoding, get_coordinate_columns())
        assert read_content("a.pcd", content).points.tolist() == POINTS

    def test_padding_and_array_fields_are_skipped(self, read_content, encoding):
        header = b"FIELDS _ fpfh x y z _\nSIZE 1 8 4 4 4 1\nTYPE U F F F F U\n"
        header += b"COUNT 4 33 1 1 1 4\nPOINTS 2\n"
        padding = [] if encoding == "binary_compressed" else [np.ones((2, 4), "u1")]
        columns = [*padding, np.ones((2, 33)), *get_coordinate_columns(), *padding]
        assert (
            read_content("a.pcd", header + encode_body(encoding, columns)).points.tolist() == POINTS
        )

    @pytest.mark.parametrize("alpha", [0, 0x4A, 0xFF])
    @pytest.mark.parametrize(
        ("kind", "dtype"), [("F", "<f4"), ("F", "<u4"), ("U", "<u4"), ("I", "<i4")]
    )
    def test_packed_colours(self, read_content, encoding, alpha, kind, dtype):
        packed = np.array([[77, 31, 100, alpha]] * 2, "u1").view(dtype)
        header = f"FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F {kind}\nPOINTS 2\n".encode()
        cloud = read_content(
            "a.pcd", header + encode_body(encoding, [*get_coordinate_columns(), packed])
        )
        assert (255 * cloud.colors).round().tolist() == [[100, 31, 77]] * 2

    @pytest.mark.parametrize(
        ("valid", "invalid"),
        [
            ("POINTS 2", "POINTS 99999999999"),
            ("POINTS 2", "POINTS 1"),
            ("1 1 1", "1 1 300000000"),
            ("1 1 1", "1 1 9"),
            ("4 4 4", "4 4"),
        ],
    )
    def test_header_that_contradicts_the_data_is_rejected(
        self, read_content, encoding, valid, invalid
    ):
        header = FULL_HEADER.replace(valid, invalid).encode()
        with pytest.raises(ValueError, match=r"declares|COUNT"):
            read_content("a.pcd", header + encode_body(encoding, get_coordinate_columns()))

    def test_pypcd4_output_is_read(self, tmp_path, encoding):
        values = np.random.default_rng(0).integers(0, 9, (200, 4)).astype(np.float32)
        PointCloud.from_xyzi_points(values).save(tmp_path / "a.pcd", Encoding(encoding))
        cloud = read_points(tmp_path / "a.pcd")
        assert np.array_equal(np.c_[cloud.points, cloud.intensity], values)


def test_colours_printed_as_nan_are_reported(read_content):
    with pytest.warns(UserWarning, match="colours are lost"):
        cloud = read_content("a.pcd", "FIELDS x y z rgb\nPOINTS 1\nDATA ascii\n1 2 3 nan\n")
    assert cloud.colors is None


def test_pypcd4_reads_a_written_file(tmp_path):
    write_points(tmp_path / "a.pcd", np.float32(POINTS), colors=[[255, 0, 51]] * 2, labels=[7, 8])
    records = PointCloud.from_path(tmp_path / "a.pcd").pc_data
    assert records[["x", "label"]].tolist() == [(1, 7), (4, 8)] and records["x"].dtype == "<f4"
    assert PointCloud.decode_rgb(records["rgb"]).tolist() == [[255, 0, 51]] * 2


def test_fields_are_matched_by_name_and_text_keeps_its_digits(read_content):
    header = "VERSION 0.7\nFIELDS intensity x y z rgb\nSIZE 4 4 4 4 4\nTYPE F F F F U\n"
    header += "COUNT 1 1 1 1 1\nWIDTH 1\nHEIGHT 1\nPOINTS 1\nDATA ascii\n"
    cloud = read_content("a.pcd", f"{header}9  512001.875\t5403002.692 252.327 {0xFF0033} \n \n")
    assert cloud.points.tolist() == [[512001.875, 5403002.692, 252.327]]
    assert cloud.colors.tolist() == [[1, 0, 0.2]]
