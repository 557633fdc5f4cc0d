"""A few cities, for distance matrices whose correct embedding is a familiar map."""

import numpy as np

from ..io import DistanceTable

EARTH_RADIUS_KM = 6371

# Latitude and longitude in degrees.
CITIES = {
    "europe": {
        "Amsterdam": (52.37, 4.90), "Athens": (37.98, 23.73), "Berlin": (52.52, 13.40),
        "Dublin": (53.35, -6.26), "Helsinki": (60.17, 24.94), "Istanbul": (41.01, 28.98),
        "Kyiv": (50.45, 30.52), "Lisbon": (38.72, -9.14), "London": (51.51, -0.13),
        "Madrid": (40.42, -3.70), "Oslo": (59.91, 10.75), "Paris": (48.86, 2.35),
        "Rome": (41.90, 12.50), "Vienna": (48.21, 16.37), "Warsaw": (52.23, 21.01),
    },
    "world": {
        "Anchorage": (61.22, -149.90), "Auckland": (-36.85, 174.76), "Beijing": (39.90, 116.41),
        "Buenos Aires": (-34.60, -58.38), "Cairo": (30.04, 31.24), "Cape Town": (-33.92, 18.42),
        "Delhi": (28.61, 77.21), "Honolulu": (21.31, -157.86), "Lagos": (6.52, 3.38),
        "Lima": (-12.05, -77.04), "London": (51.51, -0.13), "Los Angeles": (34.05, -118.24),
        "Nairobi": (-1.29, 36.82), "New York": (40.71, -74.01), "Perth": (-31.95, 115.86),
        "Singapore": (1.35, 103.82), "Tokyo": (35.68, 139.69),
    },
}  # fmt: skip


def city_distances(region: str = "europe") -> DistanceTable:
    """Compute the great-circle distances between the ``CITIES`` of a region.

    Args:
        region: ``"europe"`` or ``"world"``.

    Returns:
        The ``(N, N)`` distance matrix in kilometres, and the cities' names.
    """
    if region not in CITIES:
        raise ValueError(f"No region {region!r}. The regions are {', '.join(CITIES)}.")
    latitude, longitude = np.radians([*CITIES[region].values()]).T
    radius = np.cos(latitude)
    unit = np.stack([radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)], 1)
    chords = np.linalg.norm(unit[:, None] - unit, axis=2)
    return DistanceTable(2 * EARTH_RADIUS_KM * np.arcsin(chords / 2), list(CITIES[region]))
