"""Numbers as tables hold them: with a point or a comma, or marked as missing."""

import math
import re
from collections.abc import Callable, Iterable

from bioseqlm.errors import BioseqlmError

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "."}
_NUMBER = re.compile(r"[+\-\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][+\-\u2212]?\d+)?")
_COULD_BE_THOUSANDS = re.compile(r"[+\-\u2212]?[1-9]\d{0,2},\d{3}")


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def number_reader(column: Iterable[str]) -> Callable[[str], float]:
    """Reads one value of `column`, to NaN if it is missing. The column tells what a comma means."""
    numbers = [text for text in column if is_number(text)]
    comma_is_decimal = not any("." in text for text in numbers) and any(
        "," in text and not _COULD_BE_THOUSANDS.fullmatch(text) for text in numbers
    )

    def read(text: str) -> float:
        if is_missing(text):
            return math.nan
        if _COULD_BE_THOUSANDS.fullmatch(text) and not comma_is_decimal:
            raise BioseqlmError(
                f"the comma in {text!r} could mark decimals or thousands. Make it a point, or remove it."
            )
        number = float(text.replace(",", ".").replace("\u2212", "-")) if is_number(text) else math.inf
        if math.isinf(number):
            raise BioseqlmError(
                f"the label {text!r} is not a plain, finite number. Correct or empty it; or, if the labels "
                "are classes, say so with --task."
            )
        return number

    return read
