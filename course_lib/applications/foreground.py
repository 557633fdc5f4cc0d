"""Foreground segmentation of a photograph of one object on a uniform background."""

import numpy as np

_MASK_ADVICE = "Pass --mask with an image that is white on the object."
_SHADOW_IMAGE_SIZE = 400  # pixels: shadows are detected at this size, whatever the resolution


def object_on_plain_background(pixels: np.ndarray) -> np.ndarray:
    """Segment the foreground: what differs from the border's colour, except shadows and noise.

    Args:
        pixels: ``(H, W, 3)`` uint8 RGB image.

    Returns:
        ``(H, W)`` boolean mask of the object.

    Raises:
        ValueError: If the background is not uniform, if nothing differs from it, or if a region
            may be either a hard shadow or a part of the object.
    """
    import cv2

    background = np.median(get_border(pixels), axis=0).astype(np.uint8)
    differences = (np.maximum(pixels, background) - np.minimum(pixels, background)).max(axis=2)
    if (noise := np.quantile(get_border(differences), 0.8)) > 24:
        raise ValueError(f"The photograph's background is not plain. {_MASK_ADVICE}")
    tolerance = 12 + 1.5 * noise
    scale = min(1, _SHADOW_IMAGE_SIZE / max(differences.shape))
    image = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    shadows = _detect_shadows(image, background.astype(float), tolerance).view(np.uint8)
    foreground = (differences > tolerance) & (cv2.resize(shadows, differences.shape[::-1]) == 0)
    count, components, statistics, _ = cv2.connectedComponentsWithStats(foreground.view(np.uint8))
    if count == 1:
        raise ValueError(f"Nothing in the photograph differs from its background. {_MASK_ADVICE}")
    areas = statistics[1:, cv2.CC_STAT_AREA]
    return np.append(False, areas >= 0.01 * areas.max())[components]


def get_border(image: np.ndarray) -> np.ndarray:
    """Return the pixels on the four sides of an ``(H, W, ...)`` image, as ``(2H + 2W, ...)``."""
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _detect_shadows(image: np.ndarray, background: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the ``(H, W)`` mask of the shadows in an ``(H, W, 3)`` image.

    A shadow is the background's colour times a gain below 1. So is a grey object on white, and
    on a neutral background a shadow must therefore also fade into it without an edge.
    """
    from scipy.ndimage import binary_opening

    gains = image @ background / max(background @ background, 1)
    has_same_hue = np.abs(image - gains[..., None] * background).max(axis=2) < tolerance
    is_darkened = has_same_hue & (gains > 0.3) & (gains < 0.98)
    is_saturated = gains * np.ptp(background) > 3 * tolerance
    foreground = np.abs(image - background).max(axis=2) > tolerance
    shadows = is_darkened & (is_saturated | _flood_fill_to_edges(image, ~foreground))

    # A wide, light region along most of the lower outline may be a hard shadow or a white base.
    foreground &= ~shadows
    is_light = foreground & is_darkened & (gains > 0.55)
    columns = np.flatnonzero(foreground.any(axis=0))
    bottom_rows = len(image) - 1 - foreground[::-1, columns].argmax(axis=0)
    is_light_below = binary_opening(is_light, iterations=3)[bottom_rows - 2, columns]
    if is_light_below.sum() > 0.42 * len(columns) and is_light.sum() < 0.95 * foreground.sum():
        raise ValueError(f"The object cannot be distinguished from its shadow. {_MASK_ADVICE}")
    return shadows


def _flood_fill_to_edges(image: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the ``(H, W)`` mask of what ``seeds`` reach without crossing a sharp edge."""
    import cv2
    from scipy.ndimage import binary_dilation, binary_propagation, gaussian_laplace

    response = np.abs(gaussian_laplace(image.mean(axis=2), sigma=0.8))
    threshold = max(0.05 * response.max(), 5 * np.median(get_border(response)))
    is_smooth = ~binary_dilation(response > threshold)
    filled = binary_propagation(seeds & is_smooth, mask=is_smooth)
    # The fill stops a few pixels before each edge. A watershed assigns those pixels.
    markers = np.where(filled | seeds, 1, 2 * ~binary_dilation(filled, iterations=3))
    return cv2.watershed(image, markers.astype(np.int32)) == 1
