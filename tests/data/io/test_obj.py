import pytest
from hypothesis import given
from hypothesis import strategies as st


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.obj", "v 0 0 0\n" * 6 + "# a\nv\nv x\n", "row 8 must hold float"),
        ("a.obj", "v 0 0 0\nf 1 1 1\nf 1 /1 1\n", "row 3 must hold int"),
        ("a.obj", "v 0 0 0\nv 1 0\n", "row 2 must hold float"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 4\n", "beyond the 3"),
        ("a.obj", b"v 0 0 0\nv\xff 1 0 0\n", "row 2 is not UTF-8"),
    ],
)
def test_invalid_file_raises_with_the_cause(read_content, name, text, cause):
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read_content(name, text)


def test_obj_polygons_materials_and_negative_indices(read_content):
    text = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nusemtl a\nf 1/1 2/1 3/1 4/1\n"
    text += "v 0 0 1\nusemtl b\nf -1 1 2\n"
    assert read_content("a.obj", text).faces.tolist() == [[0, 1, 2], [0, 2, 3], [4, 0, 1]]


@given(st.lists(st.lists(st.integers(0, 4), min_size=2, max_size=6), min_size=1, max_size=6))
def test_mixed_polygons_keep_their_order_as_in_off(read_content, polygons):
    polygons = [[0, 1, 2], *polygons]
    expected = [[p[0], p[i], p[i + 1]] for p in polygons for i in range(1, len(p) - 1)]
    obj = "v 0 1 2\n" * 5 + "".join(f"f {' '.join(f'{i + 1}/1' for i in p)}\n" for p in polygons)
    off = f"OFF\n5 {len(polygons)} 0\n" + "0 1 2\n" * 5
    off += "".join(f"{len(p)} {' '.join(map(str, p))} 0.5 0.5 0.5\n" for p in polygons)
    assert (
        read_content("a.obj", obj).faces.tolist()
        == read_content("a.off", off).faces.tolist()
        == expected
    )
