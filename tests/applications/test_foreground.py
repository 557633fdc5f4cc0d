import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from course_lib import applications, data, geometry

CHAIR, SIZE = data.make_object("chair", 3), (400, 300)
VERTICES = geometry.normalise(CHAIR.vertices)
CAMERA = geometry.Camera.orbiting(35, 25, SIZE, 5)
RENDERING = geometry.render(VERTICES, CHAIR.faces, CAMERA, SIZE)
HEIGHTS = VERTICES[:, 2:] - VERTICES[:, 2].min()
SHADOW = geometry.render(VERTICES + HEIGHTS * (0.6, -0.3, -1), CHAIR.faces, CAMERA, SIZE).mask
WHITE, BROWN, GREEN = (255, 255, 255), (255, 150, 80), (40, 180, 60)


def make_photograph(colour, background, penumbra_width):
    illumination = 1 - 0.35 * gaussian_filter(SHADOW.astype(float), penumbra_width)
    layers = RENDERING.image[..., None] * colour, illumination[..., None] * background
    return np.where(RENDERING.mask[..., None], *layers).astype(np.uint8)


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize("options", [(WHITE, WHITE, 5), (BROWN, WHITE, 4), (WHITE, GREEN, 0)])
def test_a_shadow_is_not_part_of_the_object(options, scale):
    pixels = make_photograph(*options).repeat(scale, axis=0).repeat(scale, axis=1)
    mask = applications.object_on_plain_background(pixels)[scale // 2 :: scale, scale // 2 :: scale]
    assert (SHADOW & ~RENDERING.mask).sum() > 0.3 * RENDERING.mask.sum()
    assert (mask & RENDERING.mask).sum() / (mask | RENDERING.mask).sum() > 0.9


@pytest.mark.parametrize("colour", [WHITE, BROWN])
def test_a_hard_shadow_on_white_needs_a_mask(colour):
    with pytest.raises(ValueError, match=r"shadow.*--mask"):
        applications.object_on_plain_background(make_photograph(colour, WHITE, 0))
