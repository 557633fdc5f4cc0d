"""A synthetic street, a segmenter with known output, and LAS files, for the tests of scans."""

import laspy
import numpy as np
import torch
from laspy.vlrs.known import GeoKeyDirectoryVlr, GeoKeyEntryStruct

from course_lib import applications, models

CLASSES = ("ground", "vehicle", "building")
MAP_OFFSET = np.array([512_000.0, 5_403_000.0, 250.0])


class HeightSegmenter(torch.nn.Module):
    """Predicts ground, vehicle or building for points nearest to a height of 0, 2 or 4 m."""

    def __init__(self):
        super().__init__()
        self.heights = torch.nn.Parameter(torch.tensor([0, 0.2, 0.4]))
        models.set_metadata(self, spacing=0.2, point_count=256, classes=CLASSES)

    def forward(self, points):
        return -100 * (points[..., 2:] - self.heights).abs()


def make_street(point_count=6000, width=12):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, point_count, p=[0.6, 0.2, 0.2])
    points = rng.random((point_count, 3)) * (width, width, 0.1) + np.outer(labels, (0, 0, 2))
    return points.round(3), labels


def write_las(path, points, point_format=3, version="1.2", records=()):
    header = laspy.LasHeader(point_format=point_format, version=version)
    header.scales, header.offsets = [0.001] * 3, points.min(axis=0).round()
    header.vlrs.extend(records)
    scan = laspy.LasData(header)
    scan.x, scan.y, scan.z = points.T
    scan.write(path)
    return scan


def make_geo_keys(values):
    record = GeoKeyDirectoryVlr()
    record.geo_keys = [GeoKeyEntryStruct(key, 0, 1, value) for key, value in values.items()]
    record.geo_keys_header.number_of_keys = len(values)
    return record


def label_file(source, out, model=None, **options):
    model = model or HeightSegmenter()
    return applications.label_scan(source, model, out, progress_bar=False, **options)
