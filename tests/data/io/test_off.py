import pytest


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.off", "OFF\n1 1 0\n0 0 0\n99999999999 0 0 0\n", "row 4 cannot hold"),
        ("a.off", "OFF\n3 2 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n", "declares 2 faces"),
        ("a.off", "OFF\n99999999999 0 0\n0 0 0\n", "declares 99,999,999,999 points"),
        ("a.off", "OFF\n-1 0 0\n0 0 0\n", "declares -1 points"),
    ],
)
def test_invalid_file_raises_with_the_cause(read_content, name, text, cause):
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read_content(name, text)


def test_colours_and_normals(read_content):
    cloud = read_content("a.off", "CNOFF\n1 0 0\n1 2 3 0 0 1 255 0 51 255\n")
    assert cloud.normals.tolist() == [[0, 0, 1]] and cloud.colors.tolist() == [[1, 0, 0.2]]
