"""From a checked data set to a saved predictor, its metrics and its report."""

import hashlib
import logging
import math
import shutil
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from bioseqlm.downstream.assessment import Assessment
from bioseqlm.downstream.budget import Budget, Limits, embedding_rate
from bioseqlm.downstream.dataset import Dataset
from bioseqlm.downstream.journal import Journal
from bioseqlm.downstream.members.array_cache import ArrayCache
from bioseqlm.downstream.members.files import MemberFiles
from bioseqlm.downstream.members.homologue import TrainingSet
from bioseqlm.downstream.metrics import main_metric
from bioseqlm.downstream.predictor import Predictor, former_parts
from bioseqlm.downstream.probing import frozen_embeddings
from bioseqlm.downstream.search import Search, is_method
from bioseqlm.downstream.verdict import verdict
from bioseqlm.downstream.views import Views
from bioseqlm.downstream.workbench import Workbench
from bioseqlm.errors import counted, first_few
from bioseqlm.inference.runtime import Runtime
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.options import Method
from bioseqlm.outputs import staged_folder, write_json
from bioseqlm.reports.predictor_report import write_report
from bioseqlm.training.run_folder import RunFolder

log = logging.getLogger(__name__)

_VALIDATION_SHARE = 0.08  # of the time, for one pass of the model
_MOST_VALIDATION_ROWS = 100_000
_MOST_VALIDATION_SEQUENCES = 5000
_FEW_VALIDATION_ROWS = 20


@dataclass
class PropertyTraining:
    model: LanguageModel
    table: str
    dataset: Dataset
    method: Method
    baselines: Collection[str]
    limits: Limits
    runtime: Runtime
    seed: int
    folder: RunFolder

    def run(self, started: float) -> dict[str, Any]:
        dataset, task = self.dataset, self.dataset.task
        self._announce()
        base = frozen_embeddings(self.model, self.runtime, ArrayCache())
        files = MemberFiles(TrainingSet(task, dataset.train), self.runtime, base)
        rate = embedding_rate(base, dataset.train.corpus)
        scored = dataset.test if len(dataset.test) else dataset.valid
        with self.folder.claimed(self._settings()):
            # A power of two, so that a machine's moods seldom change the rows.
            affordable = rate * 60 * self.limits.max_minutes * _VALIDATION_SHARE / (1 + task.both_strands)
            journal = Journal(self.folder.finished, files, started, 2 ** int(math.log2(affordable + 1)))
            if journal.fitted:
                log.info("Carrying on after %s.", ", ".join(journal.fitted))
            most_rows = _MOST_VALIDATION_ROWS if task.per_residue else _MOST_VALIDATION_SEQUENCES
            validation = dataset.valid.head(journal.validation_residues, most_rows)
            bench = Workbench(files.training, validation, self.runtime, self.seed, self.folder)
            scored_residues = len(Views(scored.corpus, task).corpus.tokens)
            budget = Budget(60 * self.limits.max_minutes, bench, journal, rate, scored_residues)
            Search(base, budget, self.limits).run(self.method, self.baselines)

            predictor = self._choose(bench, journal, files)
            assessment = Assessment(bench, journal.fitted, predictor, scored)
            metrics = self._description(len(validation)) | assessment.metrics(len(dataset.test) > 0)
            metrics["left_out"] = journal.left_out
            metrics["ended_by_clock"] = [
                name for name, one in journal.fitted.items() if one.details.get("ended_by") == "clock"
            ]
            sentences = verdict(metrics)
            metrics |= {"verdict": " ".join(sentences), "seconds": journal.seconds}
            with staged_folder(self.folder.output, force=True) as folder:
                predictor.save(folder)
                write_json(folder / "metrics.json", metrics)
                write_report(metrics, sentences, assessment.points(), folder / "report.html")
                for former in former_parts(self.folder.output, self.model):
                    shutil.rmtree(former)
        return metrics

    def _choose(self, bench: Workbench, journal: Journal, files: MemberFiles) -> Predictor:
        """By the validation rows alone. A method that was asked for is kept, even if a baseline beats it."""
        outputs = {
            name: bench.joined(one.outputs)
            for name, one in journal.fitted.items()
            if self.method == "auto" or is_method(name)
        }
        blend = bench.blender.blend(outputs)
        margins = bench.blender.margins(blend(outputs, len(bench.validation.targets)))
        return Predictor(
            files, {name: journal.fitted[name].member for name in blend.weights}, blend, tuple(margins)
        )

    def _description(self, validation_sequences: int) -> dict[str, Any]:
        task = self.dataset.task
        return {
            "model": self.model.name,
            "table": self.table,
            "task": task.name,
            "targets": list(task.targets),
            "classes": list(task.classes),
            "both_strands": task.both_strands,
            "method": self.method,
            "seed": self.seed,
            "precision": self.runtime.precision,
            "split": self.dataset.audit,
            "validation_sequences": validation_sequences,
            "scored_on": "test" if len(self.dataset.test) else "valid",
            "main_metric": main_metric(task),
        }

    def _settings(self) -> dict[str, Any]:
        """What must be the same for an unfinished run to carry on."""
        digest = hashlib.sha256(repr(np.round(self.dataset.task.class_weights, 6).tolist()).encode())
        for part in (self.dataset.train, self.dataset.valid):
            digest.update(part.corpus.fingerprint().encode())
            digest.update(np.nan_to_num(part.targets, nan=-np.inf).astype(np.float64).tobytes())
        return {
            "data": digest.hexdigest(),
            "model": self.model.fingerprint(),
            "task": self.dataset.task.name,
            "both_strands": self.dataset.task.both_strands,
            "method": self.method,
            "baselines": sorted(self.baselines),
            "seed": self.seed,
            **asdict(self.limits),
        }

    def _announce(self) -> None:
        dataset, task = self.dataset, self.dataset.task
        what = f" into {first_few(task.classes)}" if task.classes else ""
        if task.multi_label or len(task.targets) > 1:
            what = f", for {first_few(task.targets)}"
        log.info("Task: %s%s. If that is wrong, give --task.", task.name, what)
        if np.ptp(task.class_weights or [0]):
            log.info("Rare classes are weighted up. `--class-weights none` turns that off.")
        log.info(
            "Training %s on %s, with %s to validate and %s to test, in %s.",
            self.model.name,
            counted(len(dataset.train), "sequence"),
            f"{len(dataset.valid):,}",
            f"{len(dataset.test):,}",
            self.runtime,
        )
        if dataset.valid.is_known.sum() < _FEW_VALIDATION_ROWS:
            log.warning(
                "So few validation rows choose and calibrate a predictor poorly. Add rows if you can."
            )
        elif not any(len(np.unique(column[~np.isnan(column)])) > 1 for column in dataset.valid.targets.T):
            log.warning("The validation rows hold only one label, so they choose the settings poorly.")
