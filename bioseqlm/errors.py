"""The one error that a user's mistake raises, and the phrases that messages share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any, get_args


class BioseqlmError(ValueError):
    """A problem that the user can mend. The message names the place, the cause and the remedy."""


class Diverged(BioseqlmError):
    def __init__(self, sign: str) -> None:
        super().__init__(f"Training diverged: {sign}. Lower the learning rate.")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence with the closest known name, or with all of them when none is close."""
    known = list(known)
    if close := get_close_matches(name.lower(), known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(known)}."


def check_choice(option: str, value: object, literal_type: Any) -> None:
    """Refuse a value that is not among those of a `Literal` type."""
    choices = get_args(literal_type)
    if value not in choices:
        raise BioseqlmError(f"Unknown {option} {value!r}. {did_you_mean(str(value), choices)}")


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise BioseqlmError(f"The seed cannot be {seed}. Give a whole number from 0 up.")


def first_few(names: Sequence[str], limit: int = 5) -> str:
    shown = ", ".join(repr(shortened(name)) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def shortened(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def counted(count: float, noun: str) -> str:
    return f"{count:,.15g} {noun}{'' if count == 1 else 's'}"
