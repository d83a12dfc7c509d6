"""The shapes of the heads that are trained, and how each is trained."""

from dataclasses import dataclass, replace
from typing import Literal

from bioseqlm.downstream.members.heads import Head, HeadConfig
from bioseqlm.downstream.workbench import Workbench


@dataclass(frozen=True)
class Design:
    head: HeadConfig
    epochs: int
    learning_rate: float
    optimizer: Literal["adamw", "muon"] = "muon"

    def new_head(self, bench: Workbench, inputs: int) -> Head:
        """Per residue it pools nothing. Over sequences of one length, it knows the positions."""
        config = self.head
        if bench.task.per_residue:
            config = replace(config, pooling="none")
        elif config.pooling != "none":
            config = replace(config, length=bench.length)
        return Head.new(config, inputs, bench.training.constant, bench.seed)


# On letters.
CNN = Design(HeadConfig(width=48, convolutions=2, pooling="mean-max", dense_layers=1, dropout=0.2), 15, 4e-3)
RNN = Design(HeadConfig(width=64, recurrent=True, pooling="mean-max", dense_layers=1, dropout=0.2), 10, 1e-2)

# On one wide row for each sequence, where Muon would cost more than the gradient does.
MLP = Design(HeadConfig(width=256, dense_layers=2, dropout=0.1), 80, 5e-3, "adamw")

# On a language model's states.
STATES_MLP = Design(HeadConfig(width=128, dense_layers=1, dropout=0.1), 40, 4e-3)
ATTENTION = Design(HeadConfig(width=96, pooling="attention", dense_layers=1, dropout=0.1), 15, 4e-3)
CONVOLUTION = Design(
    HeadConfig(width=96, convolutions=2, pooling="mean-max", dense_layers=1, dropout=0.1), 6, 8e-3
)

# On a model that trains too, which sets the passes and the optimiser.
TUNED = Design(HeadConfig(width=96, pooling="mean-max", dense_layers=1, dropout=0.1), 0, 2e-3)
