"""How scores are called where people read them."""

from collections.abc import Sequence

METRIC_NAMES = {
    "mcc": "MCC",
    "auroc": "AUROC",
    "r2": "R²",
    "rmse": "RMSE",
    "spearman": "Spearman",
    "log_loss": "log loss",
    "calibration_error": "calibration error",
    "bits_per_residue": "bits/residue",
}
NO_RELATIVE = "no match"
BLEND_NAMES = {
    "predictor": "saved predictor",
    "language_model_alone": "language model alone",
    "baselines_alone": "baselines alone",
}


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
