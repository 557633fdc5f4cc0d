import numpy as np
import pytest
import trimesh
from support.scans import MAP_OFFSET

from course_lib import applications, data, models
from course_lib.applications.objects import check_single_object

POINTS = np.random.default_rng(0).random((2000, 3))


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.ones((50, 3)), "coincide"),
        (POINTS[:2], "2 distinct points"),
        (POINTS[:10].repeat(200, axis=0), "10 distinct points"),
        (POINTS[:, :1] * (1, 2, 3) + 1e-4 * POINTS, "line"),
    ],
)
def test_a_degenerate_cloud_is_rejected(points, message):
    with pytest.raises(ValueError, match=message):
        applications.classify(data.PointFile(points))


@pytest.mark.parametrize(("axes", "scale"), [([0, 1, 2], 1), ([0, 2, 1], 1000)])
def test_a_room_is_rejected_unless_forced(axes, scale):
    room = data.make_room(3)
    mesh = data.PointFile(scale * room.vertices[:, axes], faces=room.faces)
    with pytest.raises(ValueError, match=r"whole scene.*segmenter-rooms.*--force"):
        applications.classify(mesh)
    assert len(applications.classify(mesh, force=True).classes) == 5


@pytest.mark.parametrize("extents", [(450, 150, 20), (900, 40, 2000), (900, 0, 2000)])
def test_a_flat_object_in_millimetres_is_accepted(extents):
    box = trimesh.creation.box(extents)
    assert applications.classify(data.PointFile(box.vertices, faces=box.faces)).classes


def test_every_built_in_object_is_accepted_at_map_coordinates():
    for name in models.pretrained("pointnet-objects").classes:
        mesh = data.make_object(name, seed=1)
        check_single_object(data.PointFile(100 * mesh.vertices + MAP_OFFSET, faces=mesh.faces))


@pytest.mark.parametrize(
    "name", ["pdal/autzen_trim.laz", "laspy/simple.las", "kitti/velodyne/000001.bin"]
)
def test_a_real_scene_is_rejected(real_data, name):
    with pytest.raises(ValueError, match="whole scene"):
        applications.classify(real_data / "formats" / name)


@pytest.mark.parametrize("name", ["pcl/lamppost.pcd", "pcl/milk.pcd", "pcl/ism_train_cat.pcd"])
def test_a_real_object_is_accepted_in_millimetres(real_data, name):
    points = data.read_points(real_data / "formats" / name).points
    assert applications.classify(data.PointFile(1000 * points)).classes
