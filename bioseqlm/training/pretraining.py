"""From sequence files to a saved model, and a measure of what it learned."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

from bioseqlm import options
from bioseqlm.errors import BioseqlmError, Diverged, check_choice, check_seed
from bioseqlm.inference.evaluation import check_has_known_residues, evaluate_corpus
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.models.folder import save_model
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.options import Alphabet, ObjectiveName, Precision, StrPath
from bioseqlm.outputs import staged_folder, write_json
from bioseqlm.sequences.alphabets import NAMES
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.reading import ReadingOptions, read_sequences
from bioseqlm.settings import parse_settings
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.fitting import fit
from bioseqlm.training.holdout import hold_out
from bioseqlm.training.objectives import CausalObjective, MaskedObjective
from bioseqlm.training.recipe import Recipe, load_recipe, save_recipe

log = logging.getLogger(__name__)

# Without a limit from the user, a small file should not be memorised for the whole default time.
_DEFAULT_EPOCHS = 20


def pretrain(
    files: StrPath | Sequence[StrPath],
    output: StrPath,
    *,
    config: StrPath = options.PRESET,
    objective: ObjectiveName | None = None,
    valid: StrPath | None = None,
    max_steps: int | None = None,
    max_minutes: float | None = None,
    seed: int = options.SEED,
    precision: Precision = options.PRECISION,
    device: str = options.DEVICE,
    alphabet: Alphabet | None = None,
    sequence_column: str | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Train a new model on FASTA files or tables, and save it in the folder `output`.

    Args:
        config: A preset's name, or a YAML file.
        objective: "masked" trains an encoder and "causal" a decoder. The presets are encoders.
        valid: Sequences to measure the model on. By default, some of the input is held out.
        max_steps, max_minutes: Training ends at whichever comes first. They replace the config's limits.
        alphabet: What the sequences are. By default it is detected.
        force: Replace the results in an existing folder.

    Returns:
        The summary that is also saved as summary.json. Its `validation` is what `evaluate` gives.
    """
    check_seed(seed)
    recipe = _with_arguments(load_recipe(config), objective, max_steps, max_minutes)
    runtime = choose_runtime(device, precision)
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    reading = ReadingOptions(alphabet, sequence_column)
    with staged_folder(output, force) as folder:
        training = _read_corpus(paths, reading)
        if valid is None:
            training, validation = hold_out(training, recipe.model.context)
        else:
            validation = read_sequences(valid, training.tokenizer, reading).corpus
            check_has_known_residues(validation, f"The sequences in {valid}")

        model = LanguageModel.new(recipe.model, training.tokenizer, seed)
        log.info(
            "Pretraining a %s %s of %s parameters on %s, in %s, for %s.",
            NAMES[model.tokenizer.alphabet],
            model.config.architecture,
            f"{model.parameter_count():,}",
            training,
            runtime,
            recipe.training.describe_limits(),
        )
        task = CausalObjective(model, training) if model.causal else MaskedObjective(model, training)
        run = fit(model, task, recipe.training, runtime, seed)
        scores = evaluate_corpus(Runner(model, runtime), validation)
        if not math.isfinite(scores["perplexity"]):
            raise Diverged(f"the validation loss is {scores['loss']:.3g}")
        summary = {
            "files": [os.fspath(path) for path in paths],
            "valid": None if valid is None else os.fspath(valid),
            "alphabet": model.tokenizer.alphabet,
            "parameters": model.parameter_count(),
            "seed": seed,
            "precision": runtime.precision,
            "steps": run.steps,
            "tokens": run.tokens,
            "epochs": run.epochs,
            "seconds": run.seconds,
            "validation": scores,
            "validation_sequences_also_in_training": validation.count_also_in(training),
        }
        save_model(model, folder)
        save_recipe(recipe, folder / "recipe.yaml")
        write_json(folder / "summary.json", summary)
    return summary


def _with_arguments(
    recipe: Recipe, objective: ObjectiveName | None, max_steps: int | None, max_minutes: float | None
) -> Recipe:
    model, training = recipe.model, asdict(recipe.training)
    if objective is not None:
        check_choice("objective", objective, ObjectiveName)
        model = replace(model, architecture="decoder" if objective == "causal" else "encoder")
    if max_steps is not None or max_minutes is not None:
        training |= {"max_steps": max_steps, "max_minutes": max_minutes, "max_epochs": None}
    elif not recipe.training.describe_limits():
        training |= {"max_minutes": options.MINUTES, "max_epochs": _DEFAULT_EPOCHS}
    return replace(recipe, model=model, training=parse_settings(TrainingConfig, training, "pretrain"))


def _read_corpus(paths: list[StrPath], reading: ReadingOptions) -> Corpus:
    """The first file decides the alphabet, and the others must agree with it."""
    if not paths:
        raise BioseqlmError("There is nothing to pretrain on. Give at least one file.")
    corpus = read_sequences(paths[0], None, reading).corpus
    if len(paths) > 1:
        log.info("%s sets the alphabet: %s.", paths[0], NAMES[corpus.tokenizer.alphabet])
        others = [read_sequences(path, corpus.tokenizer, reading).corpus for path in paths[1:]]
        corpus = Corpus.of(chain(corpus, *others), corpus.tokenizer)
    check_has_known_residues(corpus, f"The sequences in {paths[0]}")
    return corpus
