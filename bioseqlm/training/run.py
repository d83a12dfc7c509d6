"""One pretraining run: what identifies it, its training, and the files that it leaves."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from bioseqlm.errors import BioseqlmError, Diverged
from bioseqlm.inference.runtime import Runtime
from bioseqlm.models.folder import save_model
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.outputs import staged_folder, write_json
from bioseqlm.reports.loss_plot import plot_losses
from bioseqlm.sequences.alphabets import NAMES
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.training.cluster import Cluster
from bioseqlm.training.fitting import fit
from bioseqlm.training.holdout import Spans
from bioseqlm.training.monitor import Monitor, Schedule
from bioseqlm.training.objectives import PretrainingObjective
from bioseqlm.training.recipe import Recipe, save_recipe
from bioseqlm.training.run_folder import RunFolder
from bioseqlm.training.state import RunState, Snapshot

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    model: LanguageModel
    recipe: Recipe
    training: Spans
    validation: Corpus
    runtime: Runtime
    cluster: Cluster
    seed: int
    folder: RunFolder

    def settings(self) -> dict[str, Any]:
        """All that must stay the same for the run to be resumed. The devices may change."""
        sections = {"model": asdict(self.recipe.model), "training": asdict(self.recipe.training)}
        del sections["training"]["checkpoint_seconds"], sections["training"]["sharded"]
        return {
            "training data": self.training.corpus.fingerprint(),
            "validation data": self.validation.fingerprint(),
            "alphabet": self.model.tokenizer.alphabet,
            "seed": self.seed,
            "precision": self.runtime.precision,
            "preset": self.recipe.preset,
            **{f"{name}.{key}": value for name, part in sections.items() for key, value in part.items()},
        }

    @property
    def description(self) -> str:
        alphabet, architecture = NAMES[self.model.tokenizer.alphabet], self.model.config.architecture
        return f"{alphabet} {architecture} of {self.model.parameter_count():,} parameters"

    def train(self, resumed: Snapshot | None, monitor: Monitor | None) -> RunState:
        config, state = self.recipe.training, RunState() if resumed is None else resumed.state
        log.info(
            "Pretraining: %s, on %s, in %s%s, for %s.",
            self.description,
            self.training,
            self.runtime,
            f" x {self.cluster.size}" if self.cluster.size > 1 else "",
            config.describe_limits(),
        )
        if resumed is not None:
            log.info("Carrying on from step %s.", f"{state.steps:,}")
            if monitor is not None:
                monitor.model.load_state_dict(resumed.weights)
            if state.progress == 1:
                return state
        schedule = Schedule(config.checkpoint_seconds, state)

        def after_step(state: RunState, take_snapshot: Callable[[], Snapshot]) -> None:
            snapshot = schedule(state, take_snapshot)
            if monitor is not None:
                monitor.record(state, snapshot)
            if state.stop_signal:
                log.warning("Stopped at step %s. The same command carries on.", f"{state.steps:,}")

        both_strands = config.reverse_complement and self.model.tokenizer.alphabet == "dna"
        objective = PretrainingObjective(self.model, self.training, both_strands, config.masked_share)
        try:
            return fit(
                self.model,
                objective,
                config,
                self.runtime,
                self.seed,
                after_step,
                cluster=self.cluster,
                resumed=resumed,
            )
        except Diverged as error:
            if checkpoint := self.folder.checkpoint():
                raise BioseqlmError(
                    f"{error} The last good model is {checkpoint}, which --from accepts."
                ) from error
            raise

    def save(self, monitor: Monitor, summary: dict[str, Any]) -> None:
        with staged_folder(self.folder.output, force=True) as folder:
            save_model(monitor.model, folder)
            save_recipe(self.recipe, folder / "recipe.yaml")
            write_json(folder / "summary.json", summary)
            shutil.copyfile(monitor.metrics_file, folder / "metrics.csv")
            baseline = f"n-gram of order {summary['validation']['baselines']['ngram']['order']}"
            plot_losses(monitor.metrics_file, self.description, baseline, folder / "loss.png")
