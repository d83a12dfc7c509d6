"""Users' ids as names of files or datasets: they stay inside their folder, and none replaces another."""

import hashlib
import logging
import re
import unicodedata
from collections.abc import Sequence

from bioseqlm.errors import counted, first_few

log = logging.getLogger(__name__)

_UNSAFE = re.compile(r"[/\\\x00-\x1f]")
_MOST_BYTES = 240  # of a file's 255, which leaves room for a number and a suffix


def safe_names(ids: Sequence[str], for_files: bool) -> list[str]:
    """Most are unchanged. On some systems, files' names that differ only in case are the same."""
    names = [_safe(text, for_files) for text in ids]
    if changed := [text for text, name in zip(ids, names, strict=True) if text != name]:
        log.warning(
            "Rewrote %s that cannot be names as they are: %s.",
            counted(len(changed), "id"),
            first_few(changed),
        )

    def key(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold() if for_files else name

    taken, counts, collisions = set(map(key, names)), dict[str, int](), []
    # An id that needed no rewriting keeps its name, before one that came to look like it.
    for index, name in sorted(enumerate(names), key=lambda entry: entry[1] != ids[entry[0]]):
        if key(name) in counts:
            while key(names[index]) in taken:
                counts[key(name)] += 1
                names[index] = f"{name}~{counts[key(name)]}"
            taken.add(key(names[index]))
            collisions.append(names[index])
        counts.setdefault(key(name), 1)
    if collisions:
        log.warning(
            "%s collide with others, and are numbered: %s.",
            counted(len(collisions), "name"),
            first_few(collisions),
        )
    return names


def _safe(text: str, for_files: bool) -> str:
    name = _UNSAFE.sub("_", text) if text.strip(".") else f"_{text}"
    if not for_files or len(name.encode()) <= _MOST_BYTES:
        return name
    start = name.encode()[: _MOST_BYTES - 9].decode(errors="ignore")
    return f"{start}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
