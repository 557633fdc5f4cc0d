import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import pdist, squareform

from course_lib.cli import main
from course_lib.data.io.distances import DistancePairs


@pytest.fixture(autouse=True)
def table_in_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("table.csv").write_text("a,b,3\na,c,4\nb,c,5\n")


def test_unrelated_figure_is_kept_and_own_outputs_are_replaced(capsys):
    Image.new("RGB", (4, 4), "red").save("map.png")
    unrelated = Path("map.png").read_bytes()
    for dim in ("2", "1"):
        assert main(["mds", "table.csv", "--out", "map.csv", "--dim", dim, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["picture"] == "map-2.png"
    assert Path("map.png").read_bytes() == unrelated
    assert Path("map.csv").read_text("utf-8-sig").startswith("label,axis_1\n")
    assert len(list(Path().iterdir())) == 4


@pytest.mark.parametrize("content", ["name,score\na,1\n", "label,axis_1,axis_2,note\na,0,0,b\n"])
def test_unrelated_csv_is_kept(capsys, content):
    Path("table-mds.csv").write_text(content)
    assert main(["mds", "table.csv"]) == 2 and "--out" in capsys.readouterr().err
    assert Path("table-mds.csv").read_text() == content and len(list(Path().iterdir())) == 2


@pytest.mark.parametrize("method", [[], ["--method", "classical"], ["--method", "nonmetric"]])
def test_item_limit_is_checked_before_the_matrix_is_allocated(capsys, monkeypatch, method):
    monkeypatch.delattr(DistancePairs, "to_table")
    Path("table.csv").write_text("".join(f"a{index},b{index},1\n" for index in range(6000)))
    assert main(["mds", "table.csv", *method]) == 2 and "12,000 items" in capsys.readouterr().err


def test_no_similarities_overrides_the_check(capsys):
    similarities = np.exp(-pdist(np.random.default_rng(0).normal(size=(14, 2))))
    np.savetxt("table.csv", squareform(similarities), delimiter=",")
    assert main(["mds", "table.csv"]) == 2 and "--no-similarities" in capsys.readouterr().err
    assert main(["mds", "table.csv", "--no-similarities"]) == 0


def test_disconnected_items_are_named(capsys):
    Path("table.csv").write_text("a,b,3\nc,d,4\n")
    assert main(["mds", "table.csv"]) == 2 and "connects a to c" in capsys.readouterr().err


@pytest.mark.parametrize("width", [2278, 1615], ids=["with spectrum", "without spectrum"])
def test_figure_of_an_earlier_version_is_replaced(capsys, width):
    Image.new("RGB", (width, 782), "white").save("table-mds.png")
    Path("table-mds.csv").write_text('"label","axis_1","axis_2"\n"a",0.0,0.0\n', "utf-8-sig")
    assert main(["mds", "table.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["picture"] == "table-mds.png"
    with Image.open("table-mds.png") as figure:
        assert figure.info["Software"] == "course mds"
