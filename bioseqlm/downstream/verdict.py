"""A predictor's metrics in plain words. A difference counts only if its interval leaves out zero."""

from collections.abc import Iterator, Mapping
from typing import Any

from bioseqlm.downstream.metrics import FEWEST_UNITS
from bioseqlm.downstream.splits import FEW_RELATIVES
from bioseqlm.errors import counted
from bioseqlm.reports.names import METRIC_NAMES, NO_RELATIVE, listed

_FEWEST_IN_GROUP = 30
_FEWEST_TO_DOUBT = 100
_FAR_OFF = 0.1


def verdict(metrics: Mapping[str, Any]) -> list[str]:
    metric, rows = (
        metrics["main_metric"],
        "test rows" if metrics["scored_on"] == "test" else "validation rows",
    )
    name, score = METRIC_NAMES[metric], metrics["scores"][metric]
    if not metrics["is_defined"]:
        return [f"The {rows} hold only one label, so {name} is undefined and says nothing. Add rows."]
    if metrics["resampled_units"] < FEWEST_UNITS:
        return [f"The predictor's {name} is {score:z.3f}, but the {rows} are too few to tell it from chance."]
    result = f"{name} is {score:z.3f} (95% interval {_span(metrics['intervals'][metric])})"
    if not metrics["beats_guessing"]:
        return [f"Nothing was learned that the {rows} can show: {result}, and guessing earns 0."]
    learned = f"The predictor beats guessing, which earns 0: on the {rows} its {result}."
    if metrics["scored_on"] == "valid":
        learned += " There are no test rows, and these also chose the members, so all this is optimistic."
    return [learned, *_credit(metrics), *_reach(metrics), *_doubts(metrics)]


def _credit(metrics: Mapping[str, Any]) -> Iterator[str]:
    members, gains = list(metrics["members"]), metrics["gains"]
    what = f"a blend of {listed(members)}" if len(members) > 1 else f"the member {members[0]}"
    if metrics["methods"].keys().isdisjoint(members):
        alone = metrics["language_model_alone"]["scores"][metrics["main_metric"]]
        yield f"A baseline won on validation, so the saved predictor is {what}."
        yield f"The language model did not help. Alone, it scores {alone:z.3f}."
        return
    yield f"The saved predictor is {what}."
    yield _gain("The language model", gains["from_language_model"], "the baselines alone")
    if "from_pretraining" in gains:
        method = metrics["baselines"]["untrained"]["repeats"]
        yield _gain(f"For {method}, pretraining", gains["from_pretraining"], "the same network untrained")


def _gain(subject: str, gain: Mapping[str, Any], other: str) -> str:
    low, high = gain["interval"]
    finding = "helped" if low > 0 else "did not help" if high < 0 else "made no clear difference"
    return (
        f"{subject} {finding}: {gain['with']:z.3f} with it, and {gain['without']:z.3f} for {other} "
        f"(a difference of {_span(gain['interval'])})."
    )


def _reach(metrics: Mapping[str, Any]) -> Iterator[str]:
    """How far the score carries to new sequences."""
    split = metrics["split"]
    if copies := split["scored_sequences_also_in_train"]:
        yield f"The score includes {counted(copies, 'sequence')} that training also has."
    if not (relatives := split["scored_sequences_with_relatives_in_train"]):
        yield "The training set is too large to search for relatives, which may flatter the score."
        return
    share = relatives["found"] / relatives["checked"]
    related = (
        f"{share:.0%} of the scored sequences have a relative in training, with "
        f"{100 * relatives['identity']:g}% identity or more"
    )
    remote: Mapping[str, Any] = next(iter(metrics["by_identity"]), {})
    if share < FEW_RELATIVES:
        yield f"{related}, so the score should hold for new sequences of this kind."
    elif (
        remote.get("identity") == NO_RELATIVE
        and remote["sequences"] >= _FEWEST_IN_GROUP
        and "predictor" in remote
    ):
        result = remote["predictor"]
        yield (
            f"{related}. On the {remote['sequences']:,} with no match at all there, the score is "
            f"{result['score']:z.3f} ({_span(result['interval'])})."
        )
    else:
        yield f"{related}, so the score says little about unrelated sequences."


def _doubts(metrics: Mapping[str, Any]) -> Iterator[str]:
    """Calibration comes from the validation rows, and test rows of another kind can upset it."""
    scores = metrics["scores"]
    if metrics["resampled_units"] < _FEWEST_TO_DOUBT:
        return
    if "coverage" in scores and scores["coverage"] < metrics["intended_coverage"] - _FAR_OFF:
        yield (
            f"Its intervals are too narrow for these rows: they hold {scores['coverage']:.0%} of the labels, "
            f"not {metrics['intended_coverage']:.0%}."
        )
    if scores.get("calibration_error", 0) > _FAR_OFF:
        yield f"Its probabilities are off by {scores['calibration_error']:.2f} on average for these rows."


def _span(interval: list[float]) -> str:
    return f"{interval[0]:z.3f} to {interval[1]:z.3f}"
