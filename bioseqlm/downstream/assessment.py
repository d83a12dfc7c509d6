"""Scores the members and their blends on rows that none of them has seen, for metrics.json."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from bioseqlm.downstream.blending import COVERAGE, Blend
from bioseqlm.downstream.metrics import FEWEST_UNITS, Scorer, interval, main_metric
from bioseqlm.downstream.predictor import Predictor, member_outputs
from bioseqlm.downstream.search import is_method
from bioseqlm.downstream.tasks import Labelled
from bioseqlm.downstream.workbench import Fitted, Workbench
from bioseqlm.reports.names import NO_RELATIVE
from bioseqlm.sequences import homology

# Each with its upper end.
_IDENTITY_BINS = {
    NO_RELATIVE: 0.0,
    "under 30%": 0.3,
    "30-50%": 0.5,
    "50-70%": 0.7,
    "70-90%": 0.9,
    "90-99%": 0.99,
    "over 99%": 1 - 1e-9,
    "100%": 1.0,
}
_CALIBRATION_BINS = 10
_MOST_POINTS = 3000  # of a scatter plot


class Assessment:
    def __init__(
        self, bench: Workbench, fitted: Mapping[str, Fitted], predictor: Predictor, scored: Labelled
    ) -> None:
        self._bench, self._fitted, self._predictor, self._scored = bench, fitted, predictor, scored
        self._task, self._metric = bench.task, main_metric(bench.task)
        self._scorer = Scorer(self._task, scored, bench.seed)
        self._validation = {name: bench.joined(one.outputs) for name, one in fitted.items()}
        members = {name: one.member for name, one in fitted.items()}
        outputs = np.concatenate(list(member_outputs(members, scored.corpus, self._task)))
        self._outputs = dict(zip(members, outputs.swapaxes(0, 1), strict=True))
        self._final = self._apply(predictor.blend)

    def metrics(self, is_test: bool) -> dict[str, Any]:
        blends = {
            "predictor": self._predictor.blend,
            "language_model_alone": self._blend(is_method),
            "baselines_alone": self._blend(lambda name: not is_method(name)),
        }
        singles = {name: self._blend(name.__eq__) for name in self._fitted}
        entries = {name: self._entry(blend) | self._fitted[name].details for name, blend in singles.items()}
        constant = {"majority" if self._task.classes else "mean": self._entry(self._blend(lambda _: False))}
        gains = {"from_language_model": self._gain(blends["predictor"], blends["baselines_alone"])}
        if "untrained" in singles:
            gains["from_pretraining"] = self._gain(
                singles[entries["untrained"]["repeats"]], singles["untrained"]
            )
        # Rows that also chose the members must clear a higher bar.
        level = 0.99 if is_test else 0.999
        guessing = interval(self._scorer.resampled(self._final)[self._metric], level)
        final = self._entry(blends["predictor"])
        final["scores"] |= self._further_scores()
        return {
            "members": dict(blends["predictor"].shares),
            **final,
            "is_defined": not np.isnan(self._scorer.by_target(self._final)[self._metric]).all(),
            "resampled_units": self._scorer.units,
            "beats_guessing": guessing[0] > 0,
            **{
                name: {"members": dict(blend.shares)} | self._entry(blend)
                for name, blend in blends.items()
                if name != "predictor"
            },
            "gains": gains,
            "methods": {name: entry for name, entry in entries.items() if is_method(name)},
            "baselines": constant | {name: entry for name, entry in entries.items() if not is_method(name)},
            "by_identity": self._by_identity(blends),
            **self._details(),
        }

    def points(self) -> np.ndarray:
        """A sample [n, 2] of the first target's labels and predictions."""
        pairs = np.stack([self._scored.targets[:, 0], self._task.predictions(self._final)[:, 0]], axis=1)
        return np.random.default_rng(0).permutation(pairs[~np.isnan(pairs[:, 0])])[:_MOST_POINTS]

    def _blend(self, is_wanted: Callable[[str], bool]) -> Blend:
        return self._bench.blender.blend({name: x for name, x in self._validation.items() if is_wanted(name)})

    def _apply(self, blend: Blend) -> np.ndarray:
        return blend(self._outputs, len(self._scored.targets))

    def _entry(self, blend: Blend) -> dict[str, Any]:
        outputs, validation = self._apply(blend), blend(self._validation, len(self._bench.validation.targets))
        return {
            "scores": self._scorer.scores(outputs),
            "intervals": {name: interval(values) for name, values in self._scorer.resampled(outputs).items()},
            "validation": self._bench.scorer.scores(validation),
        }

    def _gain(self, better: Blend, worse: Blend) -> dict[str, Any]:
        """Paired: both are scored on the same resamples."""
        outputs = self._apply(better), self._apply(worse)
        first, second = (self._scorer.scores(rows)[self._metric] for rows in outputs)
        resampled = np.subtract(*(self._scorer.resampled(rows)[self._metric] for rows in outputs))
        return {"with": first, "without": second, "interval": interval(resampled)}

    def _further_scores(self) -> dict[str, float]:
        targets = self._scored.targets
        if not self._task.classes:
            lower, upper = self._predictor.bounds(self._final)
            return {"coverage": float(((lower <= targets) & (targets <= upper))[~np.isnan(targets)].mean())}
        bins = self._calibration
        gaps = [abs(one["stated"] - one["observed"]) for one in bins]
        scores = {"calibration_error": float(np.average(gaps, weights=[one["count"] for one in bins]))}
        if len(self._task.classes) == 2:
            columns = zip(targets.T, self._task.probabilities(self._final)[:, :, 1].T, strict=True)
            areas = [roc_auc_score(y[y < 2], p[y < 2]) for y, p in columns if {0, 1} <= set(np.unique(y))]
            scores |= {"auroc": float(np.mean(areas))} if areas else {}
        return scores

    @cached_property
    def _calibration(self) -> list[dict[str, float]]:
        """With two classes, of the second's probability; with more, of the predicted one's."""
        known = ~np.isnan(self._scored.targets)
        probabilities = self._task.probabilities(self._final)[known]
        asked = self._task.predictions(self._final)[known]
        if len(self._task.classes) == 2:
            asked = np.ones_like(asked)
        stated, happened = probabilities[np.arange(len(asked)), asked], self._scored.targets[known] == asked
        bins = (stated * _CALIBRATION_BINS).astype(int).clip(max=_CALIBRATION_BINS - 1)
        return [
            {"stated": stated[rows].mean(), "observed": happened[rows].mean(), "count": int(rows.sum())}
            for rows in (bins == number for number in np.unique(bins))
        ]

    def _details(self) -> dict[str, Any]:
        task, details = self._task, dict[str, Any]()
        if len(task.targets) > 1:
            scores = self._scorer.by_target(self._final)
            details["by_target"] = {
                name: {metric: None if np.isnan(x[index]) else x[index] for metric, x in scores.items()}
                for index, name in enumerate(task.targets)
            }
        if not task.classes:
            return details | {"intended_coverage": COVERAGE}
        # Rows are true classes, and the last stands for those that training lacked.
        known, width = ~np.isnan(self._scored.targets), len(task.classes)
        cells = self._scored.targets[known].clip(max=width) * width + task.predictions(self._final)[known]
        confusion = np.bincount(cells.astype(int), minlength=(width + 1) * width).reshape(-1, width)
        confusion = confusion if confusion[-1].any() else confusion[:-1]
        return details | {"confusion": confusion.tolist(), "calibration": self._calibration}

    def _by_identity(self, blends: Mapping[str, Blend]) -> list[dict[str, Any]]:
        scored, training = self._scored, self._bench.training
        if training.data.residues > homology.MOST_RESIDUES:
            return []
        identities = training.identities(scored.corpus)
        edges = np.array(list(_IDENTITY_BINS.values()))
        bins = np.where(identities > 0, np.searchsorted(edges[:-1], identities, "right"), 0)
        outputs, groups = {name: self._apply(blend) for name, blend in blends.items()}, []
        for number, name in enumerate(_IDENTITY_BINS):
            chosen = np.flatnonzero(bins == number)
            if not (part := scored.select(chosen)).is_known.any():
                continue
            rows = np.repeat(bins == number, np.diff(scored.row_offsets))
            scorer, group = Scorer(self._task, part, self._bench.seed), dict[str, Any]()
            for blend, values in outputs.items():
                own = values[rows]
                is_defined = not np.isnan(scorer.by_target(own)[self._metric]).all()
                if is_defined and scorer.units >= FEWEST_UNITS:
                    limits = interval(scorer.resampled(own)[self._metric])
                    group[blend] = {"score": scorer.scores(own)[self._metric], "interval": limits}
            groups.append({"identity": name, "sequences": len(chosen), **group})
        return groups
