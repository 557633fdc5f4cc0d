from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

from course_lib.data import read_points, write_points
from course_lib.data.io import ply

FILES = Path(__file__).parents[2] / "files/points"
EXPECTED = np.loadtxt(FILES / "expected.csv", delimiter=",", skiprows=1)
WRITABLE_SUFFIXES = ["ply", "las", "LAZ", "pcd", "csv", "xyz", "NPY"]


@pytest.mark.filterwarnings("ignore:.*dropped")
@pytest.mark.parametrize("path", sorted(FILES.glob("same/*")), ids=lambda path: path.name)
def test_equivalent_files_give_the_same_points(path):
    points = read_points(path).points
    assert points.dtype == np.float64
    np.testing.assert_allclose(points, EXPECTED, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("cut_short.pcd", "declares 12.*row 9"),
        ("cut_short.ply", "declares 12.*row 9"),
        ("empty.xyz", "is empty"),
        ("word_in_row_5.csv", "row 5, column 2 holds 'oops'"),
    ],
)
def test_damaged_files_are_rejected(name, cause):
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read_points(FILES / "refused" / name)


def test_missing_returns_are_counted():
    with pytest.warns(UserWarning, match="dropped 2 points"):
        assert read_points(FILES / "same/missing_returns.pcd").dropped == 2


@pytest.mark.parametrize(
    ("suffix", "file_type", "options"),
    [
        ("ply", "ply", {}),
        ("ply", "ply", {"encoding": "ascii"}),
        ("stl", "stl", {}),
        ("stl", "stl_ascii", {}),
        ("off", "off", {}),
        ("obj", "obj", {}),
    ],
)
def test_trimesh_exports_are_read_and_their_truncations_rejected(
    read_content, suffix, file_type, options
):
    mesh = trimesh.creation.icosphere(1)
    content = mesh.export(file_type=file_type, **options)
    cloud = read_content(f"a.{suffix}", content)
    np.testing.assert_allclose(cloud.points[cloud.faces], mesh.triangles, atol=1e-6)
    if suffix != "obj":  # which has no count to check against
        for size in (len(content) // 2, len(content) - 30):
            with pytest.raises(ValueError, match="Cannot read"):
                read_content(f"a.{suffix}", content[:size])


@pytest.mark.filterwarnings("ignore:.*dropped")
def test_files_from_other_projects(real_data):
    counts = {
        "kitti/velodyne/000001.bin": 120_268, "laspy/simple.laz": 1065, "laspy/test1_4.las": 1000,
        "modelnet40_glued/bathtub_0001.off": 3514, "pcl/ism_train_cat.pcd": 3400,
        "pcl/milk.pcd": 12_575, "pcl/organised_with_nan.pcd": 640 * 480,
        "pdal/1.2-with-color.obj": 911, "pdal/autzen-utm.pcd": 1065, "pdal/autzen.pts": 10,
        "pdal/autzen_trim.laz": 110_000, "pdal/utm17_1.txt": 10, "pyntcloud/sphere.ply": 2929,
        "trimesh/bunny.ply": 8171, "trimesh/comments.off": 8, "trimesh/fuze.obj": 502,
        "trimesh/fuze.ply": 502, "trimesh/points_agisoft.xyz": 100, "trimesh/teapot.stl": 3 * 894,
        "trimesh/two_objects_mixed_case_names.stl": 72,
    }  # fmt: skip
    for name, count in counts.items():
        cloud = read_points(real_data / "formats" / name)
        assert len(cloud.points) + cloud.dropped == count, name
    for name in ("kitti/label_2/000001.txt", "kitti/calib/000001.txt"):
        with pytest.raises(ValueError, match="Cannot read"):
            read_points(real_data / "formats" / name)


def test_unknown_suffix_and_inapplicable_option_are_rejected(read_content):
    with pytest.raises(ValueError, match=r"a\.docx.*not one of"):
        read_content("a.docx", "1 2 3")
    with pytest.raises(ValueError, match=r"--fields-per-point.*does not apply"):
        read_content("a.xyz", "1 2 3", fields_per_point=3)


def test_dropping_a_point_filters_its_attributes(read_content):
    with pytest.warns(UserWarning, match="dropped 1"):
        cloud = read_content("a.csv", "x,y,z,intensity,label\nnan,0,0,5,1\n1,2,3,6,2\n")
    assert cloud.intensity.tolist() == [6] and cloud.labels.tolist() == [2]


@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize("intensity_step", [1, 0.01])
def test_round_trip_keeps_every_attribute(tmp_path, suffix, convert, intensity_step):
    rng = np.random.default_rng(0)
    attributes = {
        "colors": rng.integers(0, 256, (12, 3)) / 255,
        "normals": rng.normal(size=(12, 3)).astype(np.float32),
        "labels": rng.integers(0, 256, 12),
        "intensity": intensity_step * rng.integers(0, 65536, 12),
    }
    path = str(tmp_path / f"new/cloud.{suffix}")
    write_points(path, convert(EXPECTED), **{k: convert(v) for k, v in attributes.items()})
    cloud = read_points(path)
    np.testing.assert_allclose(cloud.points, EXPECTED, atol=1e-8, rtol=0)
    for name, expected in attributes.items():
        np.testing.assert_allclose(getattr(cloud, name), expected, atol=1e-12, rtol=0)
    assert cloud.labels.dtype == np.int64


@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
@pytest.mark.parametrize(
    "points",
    [
        [[0, 1, 2]],
        np.arange(9).reshape(3, 3),
        np.full((2, 3), 1.234),
        np.arange(60_000).reshape(-1, 3) / 8,
    ],
    ids=["one", "three", "three decimals", "several chunks"],
)
def test_round_trip_needs_no_option(tmp_path, suffix, points):
    write_points(path := tmp_path / f"a.{suffix}", points)
    np.testing.assert_allclose(read_points(path).points, points, atol=1e-5, rtol=0)
    dark = np.ones_like(points, np.uint8)  # not to be scaled as if from 0 to 1
    write_points(path, points, colors=dark)
    np.testing.assert_allclose(read_points(path).colors, dark / 255)


def test_tensor_with_gradient_and_half_precision_is_written(tmp_path):
    points = torch.rand(5, 3, dtype=torch.bfloat16, requires_grad=True)
    write_points(tmp_path / "a.ply", points, labels=points[:, 0] > 0.5)
    cloud = read_points(tmp_path / "a.ply")
    assert cloud.points.tolist() == points.tolist()
    assert cloud.labels.tolist() == (points[:, 0] > 0.5).tolist()


@pytest.mark.parametrize("suffix", ["csv", "xyz", "npy"])
def test_text_labels_round_trip(tmp_path, suffix):
    labels = ["NA", "low wall, north", "Zürich", "wall" if suffix == "xyz" else ""]
    write_points(tmp_path / f"a.{suffix}", EXPECTED[:4], labels=labels)
    assert read_points(tmp_path / f"a.{suffix}").labels.tolist() == labels


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("a.obj", {}, "must be a file ending in"),
        ("a.ply", {"points": np.zeros((3, 5))}, r"shape \(N, 3\)"),
        ("a.ply", {"points": np.zeros((0, 3))}, "N > 0"),
        ("a.ply", {"points": [[0, 0, 0], [0, np.nan, 0]]}, r"points\[1\] is not finite"),
        ("a.ply", {"normals": np.zeros((3, 3))}, r"normals must have shape \(2, 3\)"),
        ("a.ply", {"colors": np.full((2, 3), 1.5)}, "colors must be"),
        ("a.ply", {"labels": [0.5, 1]}, "must be integers"),
        ("a.ply", {"labels": [2**31, 1]}, "must be integers"),
        ("a.pcd", {"labels": ["a", "b"]}, "must be integers"),
        ("a.las", {"labels": [-1, 1]}, "from 0 to 255"),
        ("a.las", {"points": [[0, 0, 0], [1e8, 0, 0]]}, "too wide"),
        ("a.csv", {"labels": ["=1+1", "b"]}, "cannot hold the label"),
        ("a.csv", {"labels": ["007", "8"]}, "cannot hold the label"),
    ],
)
def test_invalid_write_keeps_the_existing_file(tmp_path, name, arguments, cause):
    (tmp_path / name).write_text("previous")
    with pytest.raises(ValueError, match=cause):
        write_points(tmp_path / name, **{"points": EXPECTED[:2]} | arguments)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]


def test_failure_during_a_write_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(ply, "to_records", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_points(tmp_path / "a.ply", EXPECTED)
    assert not list(tmp_path.iterdir())
