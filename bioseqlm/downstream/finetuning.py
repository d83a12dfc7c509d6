"""From a model and a labelled table to a saved predictor, scored beside baselines."""

import logging
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from bioseqlm import options
from bioseqlm.downstream.baselines import score_baselines
from bioseqlm.downstream.dataset import Dataset, LabelOptions, read_dataset
from bioseqlm.downstream.full import VALIDATIONS, default_training, fine_tune
from bioseqlm.downstream.metrics import Scores, main_metric, rank
from bioseqlm.downstream.pairs import PairDataset, PairOptions, read_pairs
from bioseqlm.downstream.predictor import Predictor
from bioseqlm.downstream.probe import Features, embedding_features, fit_probe
from bioseqlm.downstream.splits import SplitOptions
from bioseqlm.downstream.tasks import Labelled
from bioseqlm.downstream.translation import train_translator
from bioseqlm.errors import BioseqlmError, Diverged, check_choice, counted, first_few
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import Runtime, choose_runtime
from bioseqlm.models.folder import save_model
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.models.loading import ModelSource, as_model
from bioseqlm.options import Alphabet, Method, Precision, StrPath, TaskName
from bioseqlm.outputs import staged_folder, write_json
from bioseqlm.sequences.reading import ReadingOptions, open_table
from bioseqlm.settings import STRICT, parse_settings
from bioseqlm.training.config import TrainingConfig

log = logging.getLogger(__name__)

_VALIDATION_SHARE = 0.2  # of the time, for all validations together
_PROBE_SHARE = 0.6  # of the time left, to embed for a probe; fitting it takes the rest
_LEAST_SHARE = 1 / 3  # of the time, for the methods, however long the baselines took
_TRAINING_COST = 4  # of a training pass, in embedding passes
_TIMED_RESIDUES = 8192


@dataclass(frozen=True)
class Limits:
    __pydantic_config__ = STRICT

    max_minutes: PositiveFloat
    max_epochs: PositiveInt
    learning_rate: PositiveFloat | None

    def applied_to(self, config: TrainingConfig, minutes: float) -> TrainingConfig:
        rate = self.learning_rate or config.learning_rate
        return replace(config, learning_rate=rate, max_minutes=minutes, max_epochs=self.max_epochs)


def finetune(
    model: ModelSource,
    table: StrPath,
    output: StrPath,
    *,
    method: Method = options.METHOD,
    task: TaskName | None = None,
    max_minutes: float = options.MINUTES,
    max_epochs: int = options.FINETUNE_EPOCHS,
    learning_rate: float | None = None,
    identity: float | None = None,
    seed: int = options.SEED,
    precision: Precision = options.PRECISION,
    device: str = options.DEVICE,
    alphabet: Alphabet | None = None,
    sequence_column: str | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    mask_column: str | None = None,
    target_column: str | None = None,
    target_alphabet: Alphabet | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Train a predictor on a labelled table, and save it in the folder `output`.

    Args:
        model: A loaded model, or anything that `load` takes. It is not changed.
        table: With the columns `sequence` and `label`, and optionally `id`, `split` and `mask`. With
            the columns `source` and `target`, an encoder-decoder learns to translate, for `generate`.
        method: "probe" fits a linear head on frozen embeddings, and "full" trains every weight.
            "auto" fits the probe, fine-tunes too if time allows, and keeps what validates better.
        task: By default it is inferred from the labels.
        max_minutes: The time to aim for. The whole test split is scored even if that takes longer.
        max_epochs, learning_rate: For full fine-tuning. The default rate suits the model's width.
        identity: As for `split`, which deals a table that has no split column.
        force: Replace the results in an existing folder.

    Returns:
        The scores of the predictor and the baselines, as also saved in metrics.json.
    """
    started = time.monotonic()
    check_choice("method", method, Method)
    if task is not None:
        check_choice("task", task, TaskName)
    splitting = SplitOptions(seed, identity, split_column)
    given = {"max_minutes": max_minutes, "max_epochs": max_epochs, "learning_rate": learning_rate}
    limits = parse_settings(Limits, given, "finetune")
    runtime = choose_runtime(device, precision)
    with staged_folder(output, force) as folder:
        model = as_model(model)
        reading = ReadingOptions(alphabet, sequence_column, id_column)
        rows = open_table(os.fspath(table), sequence_column)
        if target_column or (rows.holds_pairs and not label_column):
            if task or method == "probe":
                raise BioseqlmError(
                    f"{table} holds pairs, which need neither --task nor a probe. Leave that out."
                )
            pairing = PairOptions(target_column, target_alphabet)
            pairs = read_pairs(rows, model.tokenizer, reading, pairing, splitting)
            results = _translator(model, pairs, limits, runtime, seed, started, folder)
        else:
            labelling = LabelOptions(task, label_column, mask_column)
            dataset = read_dataset(rows, model.tokenizer, reading, labelling, splitting)
            _announce(dataset, model, runtime)
            results = _predictor(
                _Search(model, dataset, limits, runtime, seed, started), dataset, method, folder
            )
        metrics = {"model": model.name, "table": os.fspath(table), **results, "seed": seed}
        metrics |= {"precision": runtime.precision, "seconds": time.monotonic() - started}
        write_json(folder / "metrics.json", metrics)
    return metrics


def _predictor(search: "_Search", dataset: Dataset, method: Method, folder: Path) -> dict[str, Any]:
    baselines = score_baselines(dataset, search.valid, search.scored)
    chosen = search.run(method)
    predictor, metric = search.predictors[chosen], main_metric(dataset.task)
    scores = predictor.score(search.scored, search.runtime)
    predictor.save(folder)
    undefined = f"The scored rows hold only one label, so {metric} is undefined and says nothing. Add rows."
    return {
        "task": dataset.task.name,
        "classes": list(dataset.task.classes),
        "method": chosen,
        "main_metric": metric,
        "scored_on": "test" if len(dataset.test) else "valid",
        "scores": scores,
        "baselines": baselines,
        "verdict": _verdict(metric, scores, baselines) if np.ptp(search.scored.known_targets) else undefined,
        "split": dataset.audit,
        "methods": search.reports,
    }


def _translator(
    model: LanguageModel,
    pairs: PairDataset,
    limits: Limits,
    runtime: Runtime,
    seed: int,
    started: float,
    folder: Path,
) -> dict[str, Any]:
    minutes = max(limits.max_minutes - (time.monotonic() - started) / 60, _LEAST_SHARE * limits.max_minutes)
    config = limits.applied_to(default_training(model, pairs.train.targets), minutes)
    translator, results = train_translator(model, pairs, config, runtime, seed)
    save_model(translator, folder)
    return results | {"verdict": _verdict("accuracy", results["scores"], results["baselines"])}


class _Search:
    """Spends the time on the methods, and compares them on the same validation rows."""

    def __init__(
        self,
        model: LanguageModel,
        dataset: Dataset,
        limits: Limits,
        runtime: Runtime,
        seed: int,
        started: float,
    ) -> None:
        self.model, self.limits, self.runtime, self.seed = model, limits, runtime, seed
        self.task, self.train = dataset.task, dataset.train
        self.predictors: dict[str, Predictor] = {}
        self.reports: dict[str, dict[str, Any]] = {}
        self.features = embedding_features(Runner(model, runtime), self.task.per_residue)
        self.residues_per_second = _embedding_rate(self.features, self.train)

        seconds = 60 * limits.max_minutes
        affordable = self.residues_per_second * seconds * _VALIDATION_SHARE / VALIDATIONS
        self.valid = dataset.valid.head(affordable, self.features.most_rows // 4)
        self.scored = dataset.test if len(dataset.test) else dataset.valid
        self.deadline = started + seconds - self.scored.residues / self.residues_per_second

    def run(self, method: Method) -> str:
        """Train what `method` asks for, and name the best."""
        self.deadline = max(self.deadline, time.monotonic() + 60 * self.limits.max_minutes * _LEAST_SHARE)
        if method != "full":
            self._probe()
        one_pass = _TRAINING_COST * self.train.residues / self.residues_per_second
        if method == "full" or (method == "auto" and one_pass < self._seconds_left()):
            try:
                self._full()
            except Diverged as error:
                if method == "full":
                    raise
                log.warning("%s The probe is kept.", error)
        elif method == "auto":
            log.info("No time for full fine-tuning: one pass takes about %.1f minutes.", one_pass / 60)
        return max(self.reports, key=lambda name: rank(self.task, self.reports[name]["validation"]))

    def _probe(self) -> None:
        affordable = self.residues_per_second * self._seconds_left() * _PROBE_SHARE
        sample = self.train.head(affordable, self.features.most_rows)
        share = sample.residues / self.train.residues
        if share < 1:
            log.info("Time and memory allow the probe a random %.3g%% of the training set.", 100 * share)
        head, scores = fit_probe(self.task, self.features, sample, self.valid)
        self._keep("probe", Predictor(self.model, self.task, head), scores, epochs=share)

    def _full(self) -> None:
        # A run that is already late still takes a step; the last validation follows it.
        seconds = max(self._seconds_left() - self.valid.residues / self.residues_per_second, 1e-3)
        config = self.limits.applied_to(default_training(self.model, self.train.corpus), seconds / 60)
        log.info("Fine-tuning every weight for %s.", config.describe_limits())
        predictor, scores, run = fine_tune(
            self.model, self.task, self.train, self.valid, config, self.runtime, self.seed
        )
        self._keep(
            "full", predictor, scores, epochs=run.epochs, steps=run.steps, learning_rate=config.learning_rate
        )

    def _keep(self, method: str, predictor: Predictor, scores: Scores, **details: float) -> None:
        metric = main_metric(self.task)
        log.info("Validation %s of the method %r: %.3f.", metric, method, scores[metric])
        self.predictors[method] = predictor
        self.reports[method] = {"validation": scores, "validation_sequences": len(self.valid), **details}

    def _seconds_left(self) -> float:
        return self.deadline - time.monotonic()


def _embedding_rate(features: Features, data: Labelled) -> float:
    sample = data.corpus.head(_TIMED_RESIDUES)
    started = time.monotonic()
    for _ in features.blocks(sample):
        pass
    return len(sample.tokens) / (time.monotonic() - started)


def _announce(dataset: Dataset, model: LanguageModel, runtime: Runtime) -> None:
    task = dataset.task
    classes = f" into {first_few(task.classes)}" if task.classes else ""
    log.info("Task: %s%s. If that is wrong, give --task.", task.name, classes)
    log.info(
        "Training %s on %s, with %s to validate and %s to test, in %s.",
        model.name,
        counted(len(dataset.train), "sequence"),
        f"{len(dataset.valid):,}",
        f"{len(dataset.test):,}",
        runtime,
    )
    if np.ptp(dataset.valid.known_targets) == 0:
        log.warning("The validation rows hold only one label, so they choose the settings poorly.")


def _verdict(metric: str, scores: Scores, baselines: dict[str, Scores]) -> str:
    best = max(baselines, key=lambda name: baselines[name][metric])
    ours, theirs = scores[metric], baselines[best][metric]
    standing = "is ahead of" if round(ours, 3) > round(theirs, 3) else "does not beat"
    return (
        f"The language model {standing} the best baseline, {best}: {metric} {ours:.3f} against {theirs:.3f}."
    )
