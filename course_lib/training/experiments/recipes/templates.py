"""The autoencoders of chapter 17."""

from dataclasses import replace

from course_lib import models
from course_lib.training.loop import Settings
from course_lib.training.tasks.reconstruction import Reconstruction

from .plans import Recipe, Study

_UNREGULARISED = Recipe(
    "A sphere deformed into the built-in airplanes, cars and chairs",
    "families",
    Settings(epochs=12, batch_size=8, learning_rate=5e-3, weight_decay=0.01, mixed_precision=False),
    models.TemplateAutoencoder,
    task=Reconstruction,
)

RECIPES: dict[str, Recipe | Study] = {
    "template-families": _UNREGULARISED,
    "template-families-stiff": replace(
        _UNREGULARISED.with_task(stiffness=0.3),
        summary="A deformed sphere, with an edge length regulariser",
    ),
}
