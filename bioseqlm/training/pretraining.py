"""From sequence files to a saved model, and a measure of what it learned."""

import copy
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any

from bioseqlm import options
from bioseqlm.errors import BioseqlmError, check_choice, check_seed
from bioseqlm.formats import RUN_FORMAT
from bioseqlm.inference.evaluation import check_has_known_residues, evaluate_corpus
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.models.config import ARCHITECTURES
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.models.loading import ModelSource, as_model
from bioseqlm.options import Alphabet, ObjectiveName, Precision, StrPath
from bioseqlm.sequences.alphabets import NAMES
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.corpus_cache import cached_corpus
from bioseqlm.sequences.masking import MOST_SPANS
from bioseqlm.sequences.ngram import MOST_COUNTED, NGram
from bioseqlm.sequences.reading import ReadingOptions
from bioseqlm.sequences.tokenizer import Tokenizer
from bioseqlm.settings import parse_settings
from bioseqlm.training.cluster import Cluster
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.holdout import Spans, hold_out
from bioseqlm.training.monitor import Monitor, tensorboard_writer
from bioseqlm.training.recipe import DEFAULT_PRESET, Recipe, load_recipe
from bioseqlm.training.run import Run
from bioseqlm.training.run_folder import RunFolder
from bioseqlm.training.sizing import fitting_size, training_for
from bioseqlm.training.state import RunState

log = logging.getLogger(__name__)

# Without a limit from the user, a small file should not be memorised for the whole default time.
_DEFAULT_EPOCHS = 20


def pretrain(
    files: StrPath | Sequence[StrPath],
    output: StrPath,
    *,
    config: StrPath = options.CONFIG,
    objective: ObjectiveName | None = None,
    from_model: ModelSource | None = None,
    valid: StrPath | None = None,
    max_steps: int | None = None,
    max_minutes: float | None = None,
    seed: int = options.SEED,
    precision: Precision = options.PRECISION,
    device: str = options.DEVICE,
    devices: int | None = None,
    tensorboard: bool = False,
    alphabet: Alphabet | None = None,
    sequence_column: str | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Train a model on sequence files or tables, and save it in the folder `output`.

    If the run is stopped or killed, the same call carries on from its last checkpoint.

    Args:
        config: A preset's name, a YAML file, or "auto" for the size that suits the time and the data.
        objective: "masked" trains an encoder, "causal" a decoder and "denoise" an encoder-decoder.
        from_model: A model to continue, in place of a new one. It is not changed.
        valid: Sequences to measure the model on. By default, some of the input is held out.
        max_steps, max_minutes: Training ends at whichever comes first. They replace the config's limits.
        devices: How many GPUs or CPU processes train together. Each runs the calling script anew.
        tensorboard: Also log to the folder `tensorboard` in `output`.
        alphabet: What the sequences are. By default it is detected.
        force: Replace the results in an existing folder, or an unfinished run with other settings.

    Returns:
        The summary that is also saved as summary.json. Its `validation` is what `evaluate` gives.
        In every process but the first, it is empty.
    """
    check_seed(seed)
    if tensorboard:
        tensorboard_writer()
    runtime = choose_runtime(device, precision)
    cluster = Cluster.find(devices, runtime)
    if cluster.rank:
        logging.getLogger("bioseqlm").setLevel(logging.ERROR)
    folder = RunFolder(output, force, RUN_FORMAT)
    start = None if from_model is None else as_model(from_model)
    arguments = _Arguments(objective, max_steps, max_minutes, start)
    is_auto = os.fspath(config).lower() == "auto"
    recipe = arguments.applied_to(DEFAULT_PRESET if is_auto else config)

    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    reading = ReadingOptions(alphabet, sequence_column)
    corpus = _read_corpus(paths, None if start is None else start.tokenizer, reading)
    if is_auto and start is None and (minutes := recipe.training.max_minutes):
        size = fitting_size(minutes, len(corpus.tokens), runtime, cluster.size)
        # Another machine may resume the run, and would choose otherwise.
        was_the_same = folder.stored.get("training.max_minutes") == minutes and not force
        recipe = arguments.applied_to(folder.stored.get("preset", size) if was_the_same else size)
    if valid is None:
        training, validation = hold_out(corpus, recipe.model.context)
    else:
        training, validation = Spans.whole(corpus), cached_corpus(valid, corpus.tokenizer, reading)
        check_has_known_residues(validation, f"The sequences in {valid}")

    model = _new_model(recipe, corpus.tokenizer, seed) if start is None else _copy_of(start)
    run = Run(model, recipe, training, validation, runtime, cluster, seed, folder)
    settings = run.settings() | {"starting model": start and start.fingerprint()}
    resumed = folder.load() if folder.resumes(settings) else None
    if cluster.rank:
        run.train(resumed, None)
        return {}
    with folder.claimed(settings):
        model.baseline = NGram.fit(
            model.tokenizer, training.sample(MOST_COUNTED), validation.head(MOST_COUNTED)
        )
        before = None if start is None else evaluate_corpus(Runner(model, runtime), validation)
        monitor = Monitor(
            folder, model, validation, runtime, RunState() if resumed is None else resumed.state
        )
        if tensorboard:
            monitor.start_tensorboard()
        state = run.train(resumed, monitor)
        summary = {
            "files": [os.fspath(path) for path in paths],
            "valid": None if valid is None else os.fspath(valid),
            "from_model": None if start is None else start.name,
            "alphabet": model.tokenizer.alphabet,
            "parameters": monitor.model.parameter_count(),
            "seed": seed,
            "precision": runtime.precision,
            "devices": cluster.size,
            **{name: getattr(state, name) for name in ("steps", "tokens", "epochs", "seconds")},
            "validation_before": before,
            "validation": evaluate_corpus(Runner(monitor.model, runtime), validation),
            "validation_sequences_also_in_training": training.count_copies_of(validation),
        }
        run.save(monitor, summary)
    return summary


@dataclass(frozen=True)
class _Arguments:
    """What the call says beside the config."""

    objective: ObjectiveName | None
    max_steps: int | None
    max_minutes: float | None
    start: LanguageModel | None

    def applied_to(self, config: StrPath) -> Recipe:
        start = self.start
        base = None
        if start is not None:
            base = {"model": asdict(start.config), "training": asdict(training_for(start.config))}
        recipe = load_recipe(config, base)
        model, training = recipe.model, asdict(recipe.training)
        if self.objective is not None:
            check_choice("objective", self.objective, ObjectiveName)
            model = replace(model, architecture=ARCHITECTURES[self.objective])
        if start is not None and (model != start.config or recipe.preset != DEFAULT_PRESET):
            raise BioseqlmError(
                f"{start.name} keeps its shape and its objective, {start.config.objective}. With --from, "
                "leave out --objective, and let --config name a file with only `training` settings."
            )
        if self.max_steps is not None or self.max_minutes is not None:
            training |= {"max_steps": self.max_steps, "max_minutes": self.max_minutes, "max_epochs": None}
        elif not recipe.training.describe_limits():
            training |= {"max_minutes": options.MINUTES, "max_epochs": _DEFAULT_EPOCHS}
        return replace(recipe, model=model, training=parse_settings(TrainingConfig, training, "pretrain"))


def _new_model(recipe: Recipe, tokenizer: Tokenizer, seed: int) -> LanguageModel:
    if recipe.model.objective == "denoise" and recipe.model.denoising == "sentinels":
        # They come last, so the corpus's tokens keep their meaning.
        tokenizer = Tokenizer.for_alphabet(tokenizer.alphabet, MOST_SPANS)
    return LanguageModel.new(recipe.model, tokenizer, seed)


def _copy_of(start: LanguageModel) -> LanguageModel:
    if start.target_tokenizer is not None:
        raise BioseqlmError(f"{start.name} translates, so it trains on pairs. Use `finetune`.")
    return copy.deepcopy(start).cpu().float().requires_grad_()


def _read_corpus(paths: list[StrPath], tokenizer: Tokenizer | None, reading: ReadingOptions) -> Corpus:
    """Without a tokenizer, the first file decides the alphabet, and the others must agree with it."""
    if not paths:
        raise BioseqlmError("There is nothing to pretrain on. Give at least one file.")
    corpus = cached_corpus(paths[0], tokenizer, reading)
    if len(paths) > 1:
        if tokenizer is None:
            log.info("%s sets the alphabet: %s.", paths[0], NAMES[corpus.tokenizer.alphabet])
        others = [cached_corpus(path, corpus.tokenizer, reading) for path in paths[1:]]
        corpus = Corpus.of(chain(corpus, *others), corpus.tokenizer)
    check_has_known_residues(corpus, f"The sequences in {paths[0]}")
    return corpus
