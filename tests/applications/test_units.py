import numpy as np
import pytest
from laspy.vlrs.known import WktCoordinateSystemVlr
from pyproj import CRS
from support.scans import label_file, make_geo_keys, make_street, write_las

from course_lib import data, geometry

FOOT = 0.3048


def make_wkt(code, version="WKT1_GDAL"):
    return WktCoordinateSystemVlr(CRS(code).to_wkt(version))


@pytest.mark.parametrize(
    ("scale", "record", "units"),
    [
        (1000, None, "mm"),
        (2, None, 0.5),
        (1 / FOOT, make_wkt(2992), None),
        (1 / FOOT, make_wkt(2263, "WKT2_2019"), None),
        (1 / FOOT, make_wkt(2263, "WKT1_ESRI"), None),
        ((1 / FOOT, 1 / FOOT, 1), make_wkt("EPSG:2992+5703"), None),
        (1 / FOOT, make_geo_keys({1024: 1, 3072: 2992}), None),  # only an EPSG code
        ((1, 1, 1 / FOOT), make_geo_keys({3072: 26910, 4096: 6360}), None),
        (1 / FOOT, make_geo_keys({1024: 1, 2048: 4152, 3072: 32767, 3076: 9002}), None),
        ((1, 1, 1 / FOOT), make_geo_keys({1024: 1, 3076: 9001, 4099: 9003}), None),
        (1, make_wkt(2992), "m"),
    ],
)
def test_declared_and_passed_units(scale, record, units):
    points, expected = make_street(3000, 8)
    scan = write_las("a.las", points * scale, records=[record] if record else [])
    result, output = label_file("a.las", "b.ply", units=units), data.read_points("b.ply")
    np.testing.assert_allclose(result.units.to_metres(np.ones(3) * scale), 1, rtol=1e-5)
    assert np.array_equal(output.labels, expected) and np.array_equal(output.points, scan.xyz)


@pytest.mark.parametrize(
    "record",
    [make_wkt(4326), make_wkt(4978), make_geo_keys({2048: 4326}), make_geo_keys({1024: 2})],
)
def test_an_unprojected_scan_is_rejected(record):
    write_las("a.las", make_street()[0], records=[record])
    with pytest.raises(ValueError, match="longitude"):
        label_file("a.las", "b.ply")


def test_an_invalid_coordinate_system_counts_as_undeclared():
    write_las("a.las", make_street(3000, 8)[0], records=[WktCoordinateSystemVlr("''")])
    with pytest.warns(UserWarning, match="invalid"):
        assert label_file("a.las", "b.ply").units.basis == "assumed"


def test_a_sparse_scan_gets_a_warning_from_a_users_model_and_an_error_from_a_shipped_one():
    np.save("a.npy", make_street(2000)[0] / FOOT)
    with pytest.warns(UserWarning, match="apart"):
        label_file("a.npy", "b.ply")
    with pytest.raises(ValueError, match=r"apart.*--units"):
        label_file("a.npy", "b.ply", "segmenter-oakland")


def test_a_dense_room_in_undeclared_feet_is_rejected():
    room = data.make_room(0)
    np.save("a.npy", geometry.sample_mesh(room.vertices, room.faces, 200_000, seed=0).points / FOOT)
    with pytest.raises(ValueError, match=r"high.*--units"):
        label_file("a.npy", "b.ply", "segmenter-rooms", up="z", force=True)


@pytest.mark.slow
def test_a_dense_street_in_undeclared_feet_is_rejected(real_data):
    np.save("a.npy", data.load("oakland", "validation").scenes[0].points.numpy() / FOOT)
    with pytest.raises(ValueError, match=r"feet.*--units"):
        label_file("a.npy", "b.ply", "segmenter-oakland")
