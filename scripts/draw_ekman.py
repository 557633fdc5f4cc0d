"""Draw the book's figures of Ekman's colour data, which the course does not include.

    python scripts/draw_ekman.py ekman_similarity.csv

The similarity matrix is `ekman` of the R package smacof, written by `write.csv(as.matrix(ekman))`.
"""

import sys

import numpy as np
from matplotlib import colormaps

from course_lib import data, embedding, viz
from course_lib.training.experiments.run_records import SHIPPED_RECORDS

matrix = data.read_distances(sys.argv[1], similarities=True)
wavelengths = np.array(matrix.labels, dtype=float)
hues = colormaps["hsv"](
    np.interp(wavelengths, [434, 470, 495, 550, 584, 674], [0.77, 0.62, 0.48, 0.28, 0.13, 0])
)

classical = embedding.classical_mds(matrix.values)
ax = viz.map_axes(
    classical.points, matrix.labels, hues, title="Colours, by wavelength (nm)", height=3.4
)
spectrum = viz.spectrum_axes(classical.eigenvalues, title="Spectrum", height=3.4)
viz.plot(ax, spectrum).save(SHIPPED_RECORDS / "ekman-classical.webp")

panels = [
    viz.shepard_axes(matrix.values, result.points, title=f"{name}: stress {result.stress:.3f}")
    for name, result in (
        ("Metric", embedding.stress_mds(matrix.values)),
        ("Non-metric", embedding.nonmetric_mds(matrix.values)),
    )
]
viz.plot(*panels).save(SHIPPED_RECORDS / "ekman-shepard.webp")
