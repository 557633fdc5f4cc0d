import json
from pathlib import Path

import laspy
import numpy as np
import pytest
from support.scans import (
    CLASSES,
    make_geo_keys,
    make_street,
    write_las,
)

from course_lib import data, geometry, models
from course_lib.cli import main


@pytest.fixture(autouse=True)
def empty_working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def chair():
    mesh = data.make_object("chair", seed=2)
    return geometry.sample_mesh(mesh.vertices, mesh.faces, 1000, seed=0).points


def test_the_up_axis_and_a_low_confidence_are_printed(chair, capsys):
    model = models.pretrained("pointnet-modelnet40")
    models.set_metadata(model, confidence_threshold=0.999)
    models.save(model, "strict.safetensors")
    np.save("a.npy", geometry.rotate(chair, -90, "x"))
    assert main(["predict", "a.npy", "--model", "strict.safetensors"]) == 0
    assert "(y up); uncertain" in capsys.readouterr().out
    assert main(["predict", "a.npy", "--json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)
    assert (result["classes"][0], result["up"], result["is_confident"]) == ("chair", "y", True)


def test_the_reader_options_apply_to_both_pipelines(chair, saved_segmenter, capsys):
    np.hstack([chair, chair]).astype("<f4").tofile("a.bin")
    assert main(["predict", "a.bin", "--fields-per-point", "6"]) == 0
    assert capsys.readouterr().out.startswith("a.bin: chair")
    points = make_street(1000, 4)[0]
    rows = (";".join(map(str, [index, *point])) for index, point in enumerate(points))
    Path("a.txt").write_text("\n".join(rows).replace(".", ","))
    options = "--columns 1,2,3 --delimiter ; --decimal , --model scenes.safetensors --out b.ply"
    assert main(["predict", "a.txt", *options.split()]) == 0
    assert np.array_equal(data.read_points("b.ply").points, points)


def test_a_rejected_file_does_not_stop_the_others(chair, capsys):
    np.save("two.npy", chair[:2]), np.save("a.npy", chair)
    assert main(["predict", "two.npy", "a.npy"]) == 2
    out, err = capsys.readouterr()
    assert out.startswith("a.npy: chair") and "two.npy" in err and "--force" in err
    assert main(["predict", "two.npy", "--force"]) == 0


@pytest.fixture
def saved_segmenter():
    model = models.PointNetSegmenter(3, global_widths=(16,), feature_transform=False)
    model.spacing, model.point_count, model.classes = 0.2, 256, CLASSES
    models.save(model, "scenes.safetensors")
    return model


def test_the_command_prints_counts_and_shows_progress(saved_segmenter, capsys):
    write_las("a.laz", make_street()[0])
    arguments = ["predict", "a.laz", "--model", "scenes.safetensors", "--out", "new/b.laz"]
    assert main([*arguments, "--json"]) == 0
    out, err = capsys.readouterr()
    (result,), codes = json.loads(out), np.asarray(laspy.read("new/b.laz").classification)
    assert result["counts"] == {name: sum(codes == code) for name, code in result["codes"].items()}
    assert result["points"] == 6000 and result["up"] == "z" and "100%" in err
    assert main(arguments) == 0 and "6,000 points in m (assumed), z up" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.las", "Add --out"),
        ("a.las --model gcn-cora", "node_classification"),
        ("a.las --out b.las --model pointnet-objects", "classifies whole objects"),
        ("a.las a.las --out b.las", "one file"),
        ("a.las --out b.csv", ".las, .laz or .ply"),
        ("a.las --out a.las", "overwrite"),
        ("a.las --out link.las", "overwrite"),
        ("a.las --out a.las/b.las", "a.las"),
        ("a.las --out b.las --units cubits", "units must be"),
        ("a.las --out b.las --units 0", "units must be"),
        ("absent.las --out b.las", "no file"),
        ("between_records.las --out b.las", "truncated"),
        ("within_record.las --out b.las", "truncated"),
        ("short.laz --out b.las", "truncated"),
        ("millimetres.npy --out b.las", "--units"),
        ("centimetres.npy --out b.las", "--units"),
        ("kilometres.npy --out b.las", "--units"),
        ("degrees.las --out b.las", "longitude"),
    ],
)
def test_a_user_error_is_one_line_and_writes_nothing(saved_segmenter, capsys, arguments, message):
    points = make_street()[0]
    write_las("a.las", points), write_las("a.laz", points)
    write_las("degrees.las", points, records=[make_geo_keys({1024: 2})])
    Path("link.las").symlink_to("a.las")
    Path("between_records.las").write_bytes(Path("a.las").read_bytes()[: -34 * 100])
    Path("within_record.las").write_bytes(Path("a.las").read_bytes()[:-5])
    Path("short.laz").write_bytes(Path("a.laz").read_bytes()[:-3000])
    for name, scale in (("millimetres", 1000), ("centimetres", 100), ("kilometres", 0.001)):
        np.save(name, points * scale)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["predict", "--model", "scenes.safetensors", *arguments.split()]) == 2
    err = capsys.readouterr().err
    assert message in err and err.count("\n") == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
