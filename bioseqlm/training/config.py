"""How to train, and for how long."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from bioseqlm.errors import BioseqlmError, counted
from bioseqlm.sequences.masking import MASKED_SHARE
from bioseqlm.settings import STRICT

_CLOCK_GRACE = 0.1  # of the time


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    __pydantic_config__ = STRICT

    batch_tokens: PositiveInt
    learning_rate: PositiveFloat
    optimizer: Literal["adamw", "muon"] = "adamw"
    weight_decay: NonNegativeFloat = 0.01
    warmup_steps: PositiveInt = 50
    gradient_clip: PositiveFloat = 1.0
    masked_share: Annotated[float, Field(gt=0, lt=1)] = MASKED_SHARE  # of an encoder's training residues
    reverse_complement: bool = True  # read half of the crops from the other strand, if they are DNA
    sharded: bool = False  # spread the weights and the optimiser's state over the devices
    checkpoint_seconds: NonNegativeFloat = 30.0
    # The run ends at whichever of these it reaches first.
    max_steps: PositiveInt | None = None
    max_minutes: PositiveFloat | None = None
    max_epochs: PositiveFloat | None = None

    def __post_init__(self) -> None:
        if self.sharded and self.optimizer != "adamw":
            raise BioseqlmError("Muon needs whole matrices. With `sharded: true`, set `optimizer: adamw`.")

    def describe_limits(self) -> str:
        """Such as "500 steps or 10 minutes"; empty if there is no limit."""
        limits = {"step": self.max_steps, "minute": self.max_minutes, "epoch": self.max_epochs}
        return " or ".join(counted(round(limit, 2), unit) for unit, limit in limits.items() if limit)

    def progress(self, steps: int, minutes: float, epochs: float) -> float:
        """The share of the run that is done; 1 or more when it is over."""
        counts = (steps, self.max_steps), (epochs, self.max_epochs)
        shares = [done / limit for done, limit in counts if limit is not None]
        if self.max_minutes is not None:
            # Slow first steps must not let the clock steer a run that a count will end.
            grace = _CLOCK_GRACE if shares else 0.0
            shares.append((minutes / self.max_minutes - grace) / (1 - grace))
        return max(shares)

    def learning_rate_share(self, steps: int, progress: float) -> float:
        """Warm up, hold, and fall to zero over the second half, whichever limit ends the run."""
        warmup = max((steps + 1) / self.warmup_steps, progress / 0.1)
        return max(0.0, min(warmup, 1.0, 2 * (1 - progress)))
