"""Readers and writers for point clouds, meshes, distance matrices and images."""

from .distances import DistanceTable, read_distances
from .points import read_points, write_points

__all__ = ["DistanceTable", "read_distances", "read_points", "write_points"]
