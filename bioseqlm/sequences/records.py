"""What a reader yields, before any letter is interpreted."""

from typing import NamedTuple


class Record(NamedTuple):
    id: str  # a label: never a path or an HDF5 name, and not always unique
    description: str
    sequence: str
    place: str  # for messages, such as "record 3" or "row 12"
