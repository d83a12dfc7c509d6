"""Default settings: a size that suits a budget, and a way to train a model that already exists."""

import numpy as np
import torch

from bioseqlm.inference.runtime import Runtime
from bioseqlm.models.config import ModelConfig
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.recipe import load_recipe

SIZES = ("micro", "tiny", "small", "base")
# Round figures for operations per second in training. A timing would make the choice differ from run to run.
_CPU_THREAD_RATE = 5e10
_GPU_RATE = 2e13
_TOKENS_PER_WEIGHT = 50  # with fewer, a smaller model ends up better
_RESIDUES_PER_WEIGHT = 4  # with fewer, it memorises

_WIDEST_SMALL_MODEL = 128  # such a model has much to learn and little to forget, so it takes bold steps


def fitting_size(minutes: float, residues: int, runtime: Runtime, devices: int) -> str:
    """The largest of our sizes that the time and the data suffice for."""
    rate = _CPU_THREAD_RATE * torch.get_num_threads() if runtime.device.type == "cpu" else _GPU_RATE * devices

    def fits(name: str) -> bool:
        config = load_recipe(name).model
        weights = config.layers * config.width * (4 * config.width + 3 * config.feedforward_width)
        operations_per_token = 6 * weights + 14 * config.layers * config.context * config.width
        tokens = 60 * minutes * rate / operations_per_token
        return tokens >= _TOKENS_PER_WEIGHT * weights and residues >= _RESIDUES_PER_WEIGHT * weights

    return [SIZES[0], *filter(fits, SIZES)][-1]


def training_for(config: ModelConfig) -> TrainingConfig:
    """To continue or fine-tune a trained model. The caller adds the limits."""
    if config.width <= _WIDEST_SMALL_MODEL:
        return TrainingConfig(batch_tokens=4096, learning_rate=0.4 / config.width, optimizer="muon")
    # 1e-4 at ESM-2 8M's width of 320, and less for wider models.
    rate = float(np.clip(1e-4 * (320 / config.width) ** 2.5, 1e-5, 1e-3))
    return TrainingConfig(batch_tokens=4096, learning_rate=rate)
