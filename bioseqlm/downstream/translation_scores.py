"""How well a translator does, beside what counting achieves."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from Bio.Align import PairwiseAligner

from bioseqlm.downstream.metrics import Scores
from bioseqlm.downstream.pairs import PairDataset, Pairs
from bioseqlm.inference.generation import translations
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.sampling import Sampling
from bioseqlm.inference.translating import target_log_probabilities

_FEWEST_IN_CONTEXT = 10  # with fewer examples of a residue among its neighbours, the residue alone decides
_EDIT_DISTANCE = PairwiseAligner(mode="global", match_score=0, mismatch_score=-1, gap_score=-1)


def target_loss(runner: Runner, pairs: Pairs) -> float:
    """Nats per known target residue, given the source and the true residues before it."""
    results = target_log_probabilities(runner, pairs.sources, pairs.targets)
    chosen = np.concatenate([part for _, part in results])
    return -float(chosen[pairs.targets.tokens != pairs.targets.tokenizer.unknown_id].mean(dtype=np.float64))


def score_translator(runner: Runner, dataset: PairDataset) -> dict[str, Any]:
    """The model translates at temperature 0, and sees nothing of the true target."""
    scored = dataset.test if len(dataset.test) else dataset.valid
    drafts = translations(runner, list(scored.sources), Sampling(temperature=0), seed=0)
    if ratio := dataset.ratio:
        guesses = {
            "commonest": _by_lookup(dataset.train, scored, ratio, reach=0),
            "given both neighbours": _by_lookup(dataset.train, scored, ratio, reach=1),
        }
    else:
        [(commonest, _)] = Counter(target.tobytes() for target in dataset.train.targets).most_common(1)
        guesses = {"commonest target": [np.frombuffer(commonest, np.uint8)] * len(scored)}
        if scored.sources.tokenizer.alphabet == scored.targets.tokenizer.alphabet:
            guesses["the source itself"] = list(scored.sources)
    return {
        "task": "translation",
        "aligned_ratio": ratio,
        "method": "full",
        "main_metric": "accuracy",
        "scored_on": "test" if len(dataset.test) else "valid",
        "scores": _scores([draft.written for draft in drafts], scored, ratio),
        "baselines": {name: {"scores": _scores(guessed, scored, ratio)} for name, guessed in guesses.items()},
        "split": dataset.audit,
    }


def _scores(guesses: Sequence[np.ndarray], truth: Pairs, ratio: int) -> Scores:
    """Accuracy is the share of groups (codons) that are right or, unaligned, one minus the share of edits."""
    pairs = list(zip(guesses, truth.targets, strict=True))
    if ratio:
        accuracy = (np.concatenate(guesses) == truth.targets.tokens).reshape(-1, ratio).all(1).mean()
    else:
        edits = -sum(
            _EDIT_DISTANCE.score(guess.astype(np.int32), target.astype(np.int32)) for guess, target in pairs
        )
        accuracy = 1 - edits / sum(max(map(len, pair)) for pair in pairs)
    return {"accuracy": float(accuracy), "exact": float(np.mean([np.array_equal(*pair) for pair in pairs]))}


def _by_lookup(train: Pairs, scored: Pairs, ratio: int, reach: int) -> list[np.ndarray]:
    """Each source residue becomes the group that was commonest for it, among so many neighbours a side."""

    def contexts(source: np.ndarray) -> Iterator[tuple[bytes, ...]]:
        padded = b"\xff" * reach + source.tobytes() + b"\xff" * reach
        for place in range(len(source)):
            yield padded[place : place + 2 * reach + 1], padded[place + reach : place + reach + 1], b""

    counts: dict[bytes, Counter[bytes]] = defaultdict(Counter)
    for source, target in zip(train.sources, train.targets, strict=True):
        for keys, group in zip(contexts(source), target.reshape(-1, ratio), strict=True):
            for key in set(keys):
                counts[key][group.tobytes()] += 1
    best = {
        key: seen.most_common(1)[0][0]
        for key, seen in counts.items()
        if len(key) <= 1 or seen.total() >= _FEWEST_IN_CONTEXT
    }
    groups = (
        [next(best[key] for key in keys if key in best) for keys in contexts(s)] for s in scored.sources
    )
    return [np.frombuffer(b"".join(parts), np.uint8) for parts in groups]
