"""Settings from YAML and JSON files become checked dataclasses, or one clear error."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from bioseqlm.errors import BioseqlmError, did_you_mean

# Set as a dataclass's `__pydantic_config__`.
STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)

Settings = TypeVar("Settings")


def parse_settings(kind: type[Settings], values: object, source: str) -> Settings:
    """Build the dataclass `kind` from a mapping. `source` says in errors where it came from."""
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one; the spelling is the cause.
        problem = min(error.errors(), key=lambda problem: problem["type"] == "missing")
        raise BioseqlmError(f"{source}: {_explain(kind, problem)}") from error


def _explain(kind: Any, problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    match problem["type"]:
        case "unexpected_keyword_argument":
            *sections, name = problem["loc"]
            for section in sections:
                kind = _field_types(kind).get(section)
            known = _field_types(kind)
            return f"unknown key {key!r}. {did_you_mean(name, known) if known else 'Remove it.'}"
        case "missing":
            return f"the key {key!r} is missing."
        case "value_error":
            return str(problem["ctx"]["error"])
    return f"{key or 'the content'} cannot be {problem['input']!r}. {problem['msg']}."


def _field_types(kind: Any) -> dict[str, Any]:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {field.name: field.type for field in fields}


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BioseqlmError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise BioseqlmError(f"{path} is damaged: it is not valid JSON ({error}). Copy it again.") from error
    if not isinstance(content, dict):
        raise BioseqlmError(f"{path} is damaged: it holds no JSON object. Copy it again.")
    return content
