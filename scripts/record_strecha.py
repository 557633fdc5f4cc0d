"""Localise the views of Strecha's fountain with each matcher, and write the book's record of it.

python scripts/record_strecha.py
"""

import time

import numpy as np
import torch

from course_lib import applications, data, geometry, viz
from course_lib.applications.matching import load_matcher
from course_lib.training import hardware
from course_lib.training.experiments.run_records import (
    SHIPPED_RECORDS,
    get_commit,
    write_record,
)

# The views that build the map, and the query views.
SPLITS = {"interleaved": (range(0, 11, 2), range(1, 11, 2)), "wide": (range(3), range(3, 11))}


def localise_views(views: list[data.View], split: str, name: str) -> dict[str, object]:
    (map_indices, query_indices), matcher = SPLITS[split], load_matcher(name)
    scene, queries = applications.build_map([views[n] for n in map_indices], matcher), []
    layers: list[viz.Layer] = [viz.frustum(views[n].camera, 0.8, labels="map") for n in map_indices]
    for index in query_indices:
        image, true_camera = views[index]
        start_time = time.perf_counter()
        location = applications.locate(image, true_camera.intrinsics, scene, matcher)
        seconds, error = (
            time.perf_counter() - start_time,
            geometry.pose_error(location.camera, true_camera),
        )
        angles = [geometry.pose_error(views[n].camera, true_camera).degrees for n in map_indices]
        queries.append(
            {
                "view": index,
                "turn": min(angles),  # degrees from the map's most similar view
                "matches": len(location.inliers),
                "inliers": int(location.inliers.sum()),
                "centimetres": location.camera and 100 * error.distance,
                "degrees": location.camera and error.degrees,
                "seconds": seconds,
            }
        )
        print(split, name, queries[-1])
        if location.camera:
            layers.append(viz.frustum(location.camera, 0.8, labels="located"))
    if (split, name) == ("interleaved", "superglue"):
        is_near = np.linalg.norm(scene.points - np.median(scene.points, axis=0), axis=1) < 6
        cloud = viz.Points(scene.points[is_near], color=scene.colors[is_near], size=0.55)
        viz.show([cloud, *layers], view=(10, 42)).save(SHIPPED_RECORDS / "strecha-map.webp")
    return {"points": len(scene.points), "queries": queries}


fountain = list(data.load("strecha"))
results = {
    split: {name: localise_views(fountain, split, name) for name in ("ratio", "superglue")}
    for split in SPLITS
}
provenance = {"commit": get_commit(), "hardware": hardware.describe(torch.device("cpu"))}
write_record({"name": "strecha"} | provenance | results, SHIPPED_RECORDS / "strecha.json")
panels = [viz.image_axes(fountain[n].image, f"View {n}", 2.0) for n in (0, 5, 10)]
viz.plot(*panels).save(SHIPPED_RECORDS / "strecha-views.webp")
