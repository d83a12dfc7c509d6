"""A predictor's outputs as the columns that users read."""

import numpy as np

from bioseqlm.downstream.predictor import Predictor


def prediction_columns(predictor: Predictor, outputs: np.ndarray) -> dict[str, object]:
    task = predictor.training.task
    predictions = task.predictions(outputs)
    if not task.classes:
        parts = dict(
            zip(("prediction", "lower", "upper"), (predictions, *predictor.bounds(outputs)), strict=True)
        )
        endings = [f"_{name}" for name in task.targets] if len(task.targets) > 1 else [""]
        return {f"{part}{end}": x[:, index] for index, end in enumerate(endings) for part, x in parts.items()}
    probabilities = task.probabilities(outputs).astype(np.float32)
    if task.multi_label:
        names, probabilities = np.array(task.targets), probabilities[:, :, 1]
        chosen = [";".join(names[is_present]) or "none" for is_present in predictions == 1]
    else:
        names, probabilities = np.array(task.classes), probabilities[:, 0]
        chosen = names[predictions[:, 0]].tolist()
    return {"prediction": chosen} | {
        f"probability_{name}": x for name, x in zip(names, probabilities.T, strict=True)
    }
