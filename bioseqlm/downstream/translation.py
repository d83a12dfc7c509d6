"""Fine-tuning an encoder-decoder on pairs. The result is a model that `generate` translates with."""

import copy
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from bioseqlm.downstream.pairs import PairDataset, Pairs
from bioseqlm.downstream.translation_scores import score_translator, target_loss
from bioseqlm.errors import BioseqlmError, Diverged, counted
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import Runtime
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.nn.batch import PackedBatch
from bioseqlm.sequences.groups import NO_GROUP, group_numbers
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.fitting import fit
from bioseqlm.training.objectives import Example, TrainingBatch, random_crops, token_batch, token_loss
from bioseqlm.training.state import RunState

log = logging.getLogger(__name__)

_VALIDATIONS = 6  # spread evenly over the run
_VALIDATION_SHARE = 0.05  # of the time, for all validations together
_TRAINING_SHARE = 0.9  # of the time left; translating the test rows takes the rest
_TIMED_RESIDUES = 8192


@dataclass
class PairObjective:
    model: LanguageModel
    pairs: Pairs

    def examples(self, rng: np.random.Generator) -> np.ndarray:
        """Their lengths count the target's residues, which are the ones predicted."""
        if ratio := self.model.config.aligned_ratio:
            return random_crops(self.pairs.sources.lengths, self.model.source_context, rng) * [
                1,
                ratio,
                ratio,
            ]
        lengths = self.pairs.targets.lengths
        return np.stack([np.arange(len(lengths)), np.zeros_like(lengths), lengths], axis=1)

    def batch(self, examples: Sequence[Example]) -> TrainingBatch:
        targets = [self.pairs.targets[index][start:stop] for index, start, stop, _ in examples]
        if ratio := self.model.config.aligned_ratio:
            sources = [
                self.pairs.sources[i][start // ratio : stop // ratio] for i, start, stop, _ in examples
            ]
            batch = token_batch(self.model, targets, targets, sources)
            return batch if self.model.group_head is None else replace(batch, groups=self._groups(targets))
        answers = [np.append(target, self.model.output_tokenizer.eos_id) for target in targets]
        return token_batch(self.model, targets, answers, [self.pairs.sources[e.sequence] for e in examples])

    def loss(self, model: LanguageModel, batch: TrainingBatch) -> tuple[Tensor, int]:
        if model.group_head is None or batch.source is None or batch.groups is None:
            return token_loss(model, batch)
        encoded = model.final_states(batch.source)
        loss, count = token_loss(model, batch, encoded)
        logits = model.group_head(encoded).float()
        return loss + functional.cross_entropy(
            logits, batch.groups, reduction="sum", ignore_index=NO_GROUP
        ), count

    def _groups(self, targets: Sequence[np.ndarray]) -> Tensor:
        tokenizer, ratio = self.model.output_tokenizer, self.model.config.aligned_ratio
        numbers = [group_numbers(tokenizer, target.reshape(-1, ratio)) for target in targets]
        return PackedBatch.pack(numbers, NO_GROUP, NO_GROUP).tokens


def train_translator(
    start: LanguageModel, dataset: PairDataset, config: TrainingConfig, runtime: Runtime, seed: int
) -> tuple[LanguageModel, dict[str, Any]]:
    """The model at its best on the validation pairs, and its metrics. `config.max_minutes` covers all."""
    model = _as_translator(start, dataset, seed)
    shape = (
        f"{dataset.ratio} target residues for each of the source's" if dataset.ratio else "of free lengths"
    )
    log.info(
        "Task: translation from %s to %s, %s.",
        model.tokenizer.alphabet,
        model.output_tokenizer.alphabet,
        shape,
    )
    assert config.max_minutes is not None
    timed, started = dataset.valid.head(_TIMED_RESIDUES), time.monotonic()
    target_loss(Runner(model, runtime), timed)
    rate = len(timed.targets.tokens) / (time.monotonic() - started)
    valid = dataset.valid.head(rate * 60 * config.max_minutes * _VALIDATION_SHARE / _VALIDATIONS)
    best, best_loss, validations = model, np.inf, 0

    def validate_when_due(state: RunState, _: object) -> None:
        nonlocal best, best_loss, validations
        if int(state.progress * _VALIDATIONS) > validations:
            validations = int(state.progress * _VALIDATIONS)
            if (loss := target_loss(Runner(model, runtime), valid)) < best_loss:
                best, best_loss = copy.deepcopy(model).cpu().eval(), loss

    config = replace(config, max_minutes=_TRAINING_SHARE * config.max_minutes)
    log.info(
        "Fine-tuning on %s, in %s, for %s.",
        counted(len(dataset.train), "pair"),
        runtime,
        config.describe_limits(),
    )
    run = fit(model, PairObjective(model, dataset.train), config, runtime, seed, validate_when_due)
    if not np.isfinite(best_loss):
        raise Diverged("the validation loss is not finite")
    report = {"validation": {"loss": best_loss}, "validation_sequences": len(valid), "epochs": run.epochs}
    report |= {"steps": run.steps, "learning_rate": config.learning_rate}
    metrics = score_translator(Runner(best, runtime), dataset)
    return best, metrics | {"methods": {"full": report}, "verdict": _verdict(metrics)}


def _verdict(metrics: dict[str, Any]) -> str:
    baselines = {name: entry["scores"]["accuracy"] for name, entry in metrics["baselines"].items()}
    best = max(baselines, key=baselines.__getitem__)
    ours, theirs = metrics["scores"]["accuracy"], baselines[best]
    standing = "is ahead of" if round(ours, 3) > round(theirs, 3) else "does not beat"
    return f"The translator {standing} the best baseline, {best}: accuracy {ours:.3f} against {theirs:.3f}."


def _as_translator(start: LanguageModel, dataset: PairDataset, seed: int) -> LanguageModel:
    """The same weights, but new ones for the target's tokens and the alignment."""
    if start.decoder is None:
        raise BioseqlmError(
            f"Pairs need an encoder-decoder, and {start.name} is none. Pretrain one with --objective denoise."
        )
    context = start.config.context if dataset.ratio else max(start.config.context, dataset.longest)
    if start.config.positions == "learned" and (
        context > start.config.context or context < 4 * dataset.ratio
    ):
        raise BioseqlmError(
            f"{start.name} has learned {start.config.context:,} positions, too few for these pairs. "
            "Pretrain with a longer context, or with rotary positions."
        )
    config = replace(start.config, context=context, aligned_ratio=dataset.ratio)
    target = dataset.train.targets.tokenizer
    model = LanguageModel.new(config, start.tokenizer, seed, target)
    weights = start.state_dict()
    outdated: tuple[str, ...] = ()
    if start.output_tokenizer.alphabet == target.alphabet:
        # Sentinels come last in a vocabulary, and a translator writes none.
        weights.setdefault("target_embedding", weights["embedding"])
        by_token = {"target_embedding", "head.weight", "head.bias"}
        weights |= {name: weights[name][: len(target)] for name in by_token & weights.keys()}
    else:
        outdated += ("head.", "target_", "group_head.")
    if start.config.aligned_ratio != dataset.ratio:
        outdated += ("alignment.", "group_head.")
    kept = {name: tensor for name, tensor in weights.items() if not name.startswith(outdated)}
    model.load_state_dict(kept, strict=False)
    return model
