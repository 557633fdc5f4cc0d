import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import pdist, squareform

from course_lib.data import read_distances

pytestmark = pytest.mark.filterwarnings("error")


def write_matrix(path, matrix, layout="square"):
    labels = [f"item {index}" for index in range(len(matrix))]
    table = pd.DataFrame(matrix, labels, labels)
    if layout == "pairs":
        table.where(np.tri(len(matrix), k=-1) > 0).stack().dropna().to_csv(path, header=False)
    elif layout == "bare triangle":
        path.write_text("\n".join(",".join(map(str, row[:i])) for i, row in enumerate(matrix)))
    else:
        mask = {"square": np.ones_like(matrix), "empty diagonal": 1 - np.eye(len(matrix))}
        table.where(mask.get(layout, np.tri(len(matrix), k=-1)) > 0).to_csv(path)
    return path


def generate_distances(count, dim, metric="euclidean"):
    return pdist(np.random.default_rng(0).normal(size=(count, dim)), metric)


@pytest.mark.parametrize(
    "layout", ["square", "empty diagonal", "triangle", "bare triangle", "pairs"]
)
@pytest.mark.parametrize(
    "values",
    [np.exp(-generate_distances(14, 2)), 1 - generate_distances(30, 20, "cosine") / 2],
    ids=["kernel", "cosine"],
)
def test_similarities_need_an_explicit_choice(tmp_path, layout, values):
    path = write_matrix(tmp_path / "a.csv", squareform(values), layout)
    with pytest.raises(ValueError, match=r"--similarities.*--no-similarities"):
        read_distances(path)
    for similarities, expected in ((True, 1 - values), (False, values)):
        table = read_distances(path, similarities=similarities)
        np.testing.assert_allclose(np.sort(squareform(table.values)), np.sort(expected))


def test_similarities_that_are_also_euclidean_get_a_warning(tmp_path):
    path = write_matrix(tmp_path / "a.csv", squareform(50 - generate_distances(10, 2)))
    with pytest.warns(UserWarning, match="--similarities"):
        read_distances(path)


@pytest.mark.parametrize(
    "distances",
    [
        squareform(generate_distances(30, 500)),
        squareform(generate_distances(30, 40, "cosine")),
        squareform(generate_distances(30, 3) ** 4),
        squareform(generate_distances(30, 2) * np.random.default_rng(1).uniform(0.5, 1.5, 435)),
        shortest_path(np.eye(31)[np.arange(31) // 2], directed=False),
        1 - np.eye(30),
    ],
    ids=["500 dimensions", "cosine", "non-metric", "noisy", "tree", "simplex"],
)
def test_distances_are_accepted(tmp_path, distances):
    table = read_distances(write_matrix(tmp_path / "a.csv", distances))
    np.testing.assert_allclose(table.values, distances)


def test_published_tables(real_data):
    for name, size in (("eurodist", 21), ("UScitiesD", 10)):
        assert len(read_distances(real_data / f"mds_tables/{name}.csv").labels) == size
    with pytest.raises(ValueError, match="look like similarities"):
        read_distances(real_data / "mds_tables/ekman_similarity.csv")


@pytest.mark.parametrize(
    "values",
    [
        [0.7, 0.6, 0.1, 0.1, 0.9, 0.1, 0.1, 0.1, 0.1, 0.8],  # cat, dog, wolf, car, bus
        [8, 5, 2, 3, 6, 2, 2, 4, 3, 7],
        [4, 3, 2, 1, 1, 4, 3, 2, 1, 4, 3, 2, 4, 3, 4],  # six grades on a scale
        [80, 40, 30, 20, 50, 35, 25, 60, 45, 70],
    ],
)
def test_small_typed_similarities_are_reported(tmp_path, values):
    with pytest.raises((ValueError, UserWarning), match="--similarities"):
        read_distances(write_matrix(tmp_path / "a.csv", squareform(values), "empty diagonal"))


def test_header_that_names_similarities_is_reported(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b,similarity\nA,B,.9\nA,C,.7\nB,C,.8\n")
    with pytest.warns(UserWarning, match="--similarities"):
        read_distances(path)
    path.write_text(path.read_text().replace("sim", "dissim"))
    assert read_distances(path).values[0, 1] == 0.9
