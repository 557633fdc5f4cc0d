"""Store in each shipped classifier its confidence threshold, calibrated on validation data.

    python scripts/calibrate_classifiers.py

Training does this too. Run it after a change to the calibration; the tensors stay as they are.
"""

from course_lib import data, models, training
from course_lib.models.serialization import SHIPPED_WEIGHTS

for name in models.pretrained_names():
    model = models.pretrained(name)
    if training.get_task(model) is training.Classification:
        validation = data.load(model.dataset, "validation")
        training.Classification(validation, validation, model.point_count).calibrate(model)
        models.save(model, SHIPPED_WEIGHTS / f"{name}.safetensors")
        print(f"{name}: {model.confidence_threshold:.3f}")
