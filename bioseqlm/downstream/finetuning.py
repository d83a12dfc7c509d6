"""From a model and a labelled table to a saved predictor, scored beside baselines."""

import os
import time
from collections.abc import Sequence
from typing import Any

from bioseqlm import options
from bioseqlm.downstream.budget import LEAST_SHARE, Limits
from bioseqlm.downstream.dataset import LabelOptions, read_dataset
from bioseqlm.downstream.pairs import PairOptions, read_pairs
from bioseqlm.downstream.predictor import former_parts
from bioseqlm.downstream.property_training import PropertyTraining
from bioseqlm.downstream.splits import SplitOptions
from bioseqlm.downstream.translation import train_translator
from bioseqlm.downstream.tuning import default_training
from bioseqlm.errors import BioseqlmError, check_choice
from bioseqlm.formats import SEARCH_FORMAT
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.models.folder import save_model
from bioseqlm.models.loading import ModelSource, as_model
from bioseqlm.options import Alphabet, BaselineChoice, ClassWeights, Method, Precision, StrPath, TaskName
from bioseqlm.outputs import staged_folder, write_json
from bioseqlm.sequences.reading import ReadingOptions, open_table
from bioseqlm.settings import parse_settings
from bioseqlm.training.run_folder import RunFolder


def finetune(
    model: ModelSource,
    table: StrPath,
    output: StrPath,
    *,
    method: Method = options.METHOD,
    task: TaskName | None = None,
    baselines: BaselineChoice | Sequence[BaselineChoice] = options.BASELINES,
    both_strands: bool = False,
    class_weights: ClassWeights = options.CLASS_WEIGHTS,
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
    label_column: str | Sequence[str] | None = None,
    split_column: str | None = None,
    mask_column: str | None = None,
    target_column: str | None = None,
    target_alphabet: Alphabet | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Train a predictor on a labelled table, and save it with its report in the folder `output`.

    A run that was cut off carries on when the call is repeated.

    Args:
        model: A loaded model, or anything that `load` takes. It is not changed.
        table: With the columns `sequence` and `label`, and optionally `id`, `split` and `mask`. With
            the columns `source` and `target`, an encoder-decoder learns to translate, for `generate`.
        method: "probe" fits heads on frozen embeddings, "lora" trains a low-rank adapter, and "full" every
            weight. "auto" tries what time allows, and keeps the blend of methods and baselines that
            validates best.
        task: By default it is inferred from the labels.
        baselines: Those to fit beside the cheap ones: as time allows ("auto"), none ("cheap"), "all", or
            any of "word2vec", "cnn", "rnn" and "untrained".
        both_strands: Learn from both strands of DNA, and give both the same prediction.
        class_weights: "balanced" gives each class the same total weight. "auto" goes halfway there, if one
            class is over four times as common as another.
        max_minutes: The time to aim for. The whole test split is scored even if that takes longer.
        max_epochs, learning_rate: For "lora" and "full". The default rate suits the model's width.
        identity: As for `split`, which deals a table that has no split column.
        label_column: Several names, or a pattern such as "go_*", give several targets.
        force: Replace the results in an existing folder, or an unfinished run with other settings.

    Returns:
        The scores of the predictor and the baselines, as also saved in metrics.json.
    """
    started = time.monotonic()
    check_choice("method", method, Method)
    check_choice("class weights", class_weights, ClassWeights)
    if task is not None:
        check_choice("task", task, TaskName)
    wanted = {name.strip().lower() for names in _listed(baselines) for name in names.split(",")}
    for name in wanted:
        check_choice("baseline", name, BaselineChoice)
    splitting = SplitOptions(seed, identity, split_column)
    given = {"max_minutes": max_minutes, "max_epochs": max_epochs, "learning_rate": learning_rate}
    limits = parse_settings(Limits, given, "finetune")
    runtime = choose_runtime(device, precision)
    folder = RunFolder(output, force, SEARCH_FORMAT)
    model, name = as_model(model), os.fspath(table)
    reading = ReadingOptions(alphabet, sequence_column, id_column)
    rows = open_table(name, sequence_column)

    if not (target_column or (rows.holds_pairs and not label_column)):
        former_parts(folder.output, model)  # any refusal comes before the work
        labelling = LabelOptions(task, _listed(label_column), mask_column, both_strands, class_weights)
        dataset = read_dataset(rows, model.tokenizer, reading, labelling, splitting)
        return PropertyTraining(model, name, dataset, method, wanted, limits, runtime, seed, folder).run(
            started
        )

    if task or both_strands or method not in ("auto", "full"):
        raise BioseqlmError(
            f"{table} holds pairs, on which every weight is trained. Leave out --task, --method and "
            "--both-strands."
        )
    with staged_folder(output, force) as staged:
        pairs = read_pairs(
            rows, model.tokenizer, reading, PairOptions(target_column, target_alphabet), splitting
        )
        minutes = max(max_minutes - (time.monotonic() - started) / 60, LEAST_SHARE * max_minutes)
        config = limits.applied_to(default_training(model, pairs.train.targets), minutes)
        translator, results = train_translator(model, pairs, config, runtime, seed)
        save_model(translator, staged)
        metrics = {"model": model.name, "table": name, **results, "seed": seed}
        metrics |= {"precision": runtime.precision, "seconds": time.monotonic() - started}
        write_json(staged / "metrics.json", metrics)
    return metrics


def _listed(names: str | Sequence[str] | None) -> Sequence[str]:
    return [names] if isinstance(names, str) else names or []
