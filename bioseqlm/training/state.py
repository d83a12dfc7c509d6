"""Where a run stands, and all that it needs to carry on."""

import math
from dataclasses import dataclass

from torch import Tensor


@dataclass
class RunState:
    steps: int = 0
    tokens: int = 0
    epochs: float = 0.0
    seconds: float = 0.0
    progress: float = 0.0  # from 0 to 1
    loss: float = math.nan  # a running mean
    stop_signal: int = 0  # the signal that ends the run after this step, if any


@dataclass(frozen=True)
class Snapshot:
    state: RunState
    weights: dict[str, Tensor]
    optimizer: dict[str, Tensor]  # by "<the weight's name>/<the state's name>"
