"""From distances to coordinates: metric embeddings, random projections and the MDS family.

Functions take numpy arrays, lists or tensors. A tensor gives tensors on the same device, and
anything else gives numpy arrays. They compute on the CPU, in float64 and without gradients.
Results are deterministic, signs included. The largest distance or coordinate must be 0 or have a
magnitude from 1e-150 to 1e150.

The examples assume ``import numpy as np`` and ``from course_lib import embedding``.
"""

from .alignment import Alignment, procrustes
from .classical import ClassicalMDS, classical_mds, gram_matrix, landmark_mds
from .geodesics import geodesic_distances, graph_distances
from .metrics import distance_table, distortion, euclidean_dimension, is_euclidean, is_metric
from .norms import emd_to_l1, frechet_map, l1_to_linf
from .projections import hadamard_transform, jl_dimension, jl_project
from .shape_space import Fit, ShapeSpace, pca_space
from .stress import StressMDS, disparities, nonmetric_mds, sammon, stress_mds

__all__ = [
    "Alignment",
    "ClassicalMDS",
    "Fit",
    "ShapeSpace",
    "StressMDS",
    "classical_mds",
    "disparities",
    "distance_table",
    "distortion",
    "emd_to_l1",
    "euclidean_dimension",
    "frechet_map",
    "geodesic_distances",
    "gram_matrix",
    "graph_distances",
    "hadamard_transform",
    "is_euclidean",
    "is_metric",
    "jl_dimension",
    "jl_project",
    "l1_to_linf",
    "landmark_mds",
    "nonmetric_mds",
    "pca_space",
    "procrustes",
    "sammon",
    "stress_mds",
]
