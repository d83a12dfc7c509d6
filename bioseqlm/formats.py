"""The name and version of everything that users store. docs/formats.md describes each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bioseqlm.errors import BioseqlmError
from bioseqlm.options import StrPath


@dataclass(frozen=True)
class Format:
    name: str
    version: int
    description: str

    def header(self) -> dict[str, Any]:
        return {"format": self.name, "format_version": self.version}

    def check(self, header: Mapping[str, Any], source: StrPath) -> None:
        """Refuse a file of another kind, or of a version that this release does not know."""
        if str(header.get("format")) != self.name:
            raise BioseqlmError(f"{source} is not {self.description} that bioseqlm wrote. Check the path.")
        if (version := header.get("format_version")) != self.version:
            raise BioseqlmError(
                f"{source} has format version {version}, and this release reads version {self.version}. "
                "Upgrade bioseqlm."
            )


MODEL_FORMAT = Format("bioseqlm-model", 1, "a model")
EMBEDDINGS_FORMAT = Format("bioseqlm-embeddings", 1, "a finished embedding file")
PREDICTOR_FORMAT = Format("bioseqlm-predictor", 1, "a predictor")
RUN_FORMAT = Format("bioseqlm-run", 1, "an unfinished pretraining run")
SEARCH_FORMAT = Format("bioseqlm-search", 1, "an unfinished fine-tuning run")
RECIPE_FORMAT = Format("bioseqlm-config", 1, "a pretraining config")
