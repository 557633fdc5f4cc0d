import hashlib
import io
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

from course_lib import data, geometry
from course_lib.data.datasets import cora
from course_lib.data.datasets.photographs import PHOTOGRAPHS


@pytest.mark.parametrize(
    ("name", "sizes"), [("digits", [20, 300, 1477]), ("cora", [140, 500, 1000])]
)
def test_a_graphs_splits_share_no_node_and_its_edges_go_both_ways(name, sizes, request):
    if name == "cora":
        request.getfixturevalue("real_data")
    splits = [data.load(name, split) for split in ("train", "validation", "test")]
    assert list(map(len, splits)) == sizes
    assert len(torch.cat([split.nodes for split in splits]).unique()) == sum(sizes)
    edges = set(map(tuple, splits[0].edges.tolist()))
    assert len(edges) == len(splits[0].edges) and all((j, i) in edges and i != j for i, j in edges)


def test_no_photograph_is_in_two_splits():
    names = [name for split in PHOTOGRAPHS.values() for name in split]
    assert len(set(names)) == len(names) and all(data.photograph(name).ndim == 2 for name in names)


@pytest.mark.parametrize("seed", range(4))
def test_a_views_homography_maps_a_marker_to_its_rendered_position(seed):
    y, x = np.mgrid[:400, :400]
    scene = data.random_views(np.exp(-((x - 190) ** 2 + (y - 215) ** 2) / 50), 3, (400, 300), seed)
    weights = [(image / image.max() - 0.4).clip(0) for image in scene.images]
    spots = [np.einsum("hw,chw->c", w, np.mgrid[:300, :400][::-1]) / w.sum() for w in weights]
    assert geometry.apply_homography(spots[1][None], scene.homography(1, 2))[0] == pytest.approx(
        spots[2], abs=1.5
    )


def write_archive(directory, cache, convert=lambda path: (path.name, path.read_bytes())):
    """A zip of the unzipped files, as if downloaded manually."""
    (cache / directory.name).mkdir(parents=True)
    with zipfile.ZipFile(cache / directory.name / "copy.zip", "w") as archive:
        for path in directory.rglob("*"):
            if path.is_file() and path.suffix != ".npz":
                name, content = convert(path)
                archive.writestr(f"repository/{path.parent.relative_to(directory)}/{name}", content)


def test_cora_is_prepared_from_its_original_pickles(real_data, cache):
    write_archive(real_data / "cora", cache)
    graph, prepared = data.load("cora", "test"), np.load(real_data / "cora/cora.npz")
    assert np.array_equal(graph.features > 0, prepared["x"]) and np.array_equal(
        graph.labels, prepared["y"]
    )
    # The published sizes of the seven subjects, which tie the names to the numbers.
    assert graph.labels.bincount().tolist() == [351, 217, 418, 818, 426, 298, 180]


@pytest.mark.parametrize(("trusted", "message"), [(False, "were not opened"), (True, "refers to")])
def test_a_pickle_cannot_call_arbitrary_functions(cache, monkeypatch, trusted, message):
    content = pickle.dumps(shutil.which)
    (cache / "cora").mkdir(parents=True)
    with zipfile.ZipFile(cache / "cora/copy.zip", "w") as archive:
        for part in cora._ORIGINALS:
            archive.writestr(f"data/ind.cora.{part}", content)
    if trusted:
        monkeypatch.setattr(cora, "ORIGINALS_SHA256", hashlib.sha256(6 * content).hexdigest())
    with pytest.raises(ValueError, match=message):
        data.load("cora")


def test_oxford_is_prepared_from_a_zip_of_colour_originals(real_data, cache):
    def as_ppm(path):
        if path.suffix != ".png":
            return path.name, path.read_bytes()
        Image.open(path).convert("RGB").save(buffer := io.BytesIO(), "ppm")
        return f"{path.stem}.ppm", buffer.getvalue()

    write_archive(real_data / "oxford", cache, as_ppm)
    wall = data.load("oxford")[2]
    assert np.array_equal(wall.images[3], Image.open(real_data / "oxford/graf/img4.png"))
    assert np.array_equal(wall.homographies[3], np.loadtxt(real_data / "oxford/graf/H1to4p"))


def test_the_fountain_is_prepared_from_a_zip_and_its_cameras_stand_upright(real_data, cache):
    write_archive(real_data / "strecha", cache)
    views = data.load("strecha")
    assert [view.image.shape for view in views] == [(512, 768, 3)] * 11
    assert all(view.camera.rotation[1, 2] < -0.99 for view in views)


def test_an_incomplete_directory_is_named(cache):
    (cache / "oxford/bikes").mkdir(parents=True)
    (cache / "oxford/bikes/H1to2p").write_text("1 0 0\n0 1 0\n0 0 1")
    with pytest.raises(ValueError, match=r"not a complete copy .*bikes/img1"):
        data.load("oxford")
