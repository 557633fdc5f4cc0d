"""Figures of a matcher's predictions."""

from typing import Any

from course_lib import data, geometry, viz


def draw_matches(model: Any) -> dict[str, viz.Figure]:
    """Draw the ratio test's and the model's matches between views 1 and 4 of Oxford's graffiti."""
    scene = next(scene for scene in data.load("oxford") if scene.name == "graf")
    images, figures = (scene.images[0], scene.images[3]), {}
    first, second = (geometry.detect_keypoints(image, 1024) for image in images)
    expected = geometry.apply_homography(first.points, scene.homographies[3])
    for suffix, name, matches in (
        ("ratio", "Ratio test", geometry.ratio_matches(first, second)),
        ("network", "SuperGlue", model.match(first, second).pairs),
    ):
        score = geometry.score_matches(matches, expected, second.points)
        count = int(score.correct.sum())
        title = f"{name}: {count} correct, {len(matches) - count} incorrect, F1 {score.f1:.0f}"
        pixels = first.points[matches[:, 0]], second.points[matches[:, 1]]
        image = viz.match_picture(images, *pixels, score.correct, title=title, width=760)
        figures[f"graf-{suffix}"] = viz.plot(image)
    return figures
