"""A calibrated blend of members, and the one folder that holds all that it needs."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat

from bioseqlm.downstream.blending import Blend
from bioseqlm.downstream.members.files import MemberFiles
from bioseqlm.downstream.members.homologue import TrainingSet
from bioseqlm.downstream.members.member import RESIDUES_AT_ONCE, Member
from bioseqlm.downstream.members.states import Embeddings
from bioseqlm.downstream.tasks import Labelled, Task
from bioseqlm.downstream.views import Views
from bioseqlm.errors import BioseqlmError, counted
from bioseqlm.formats import PREDICTOR_FORMAT
from bioseqlm.inference.runtime import Runtime
from bioseqlm.models.folder import load_model_folder, save_model
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.models.weights import read_weights, write_weights
from bioseqlm.outputs import write_json
from bioseqlm.progress import progress_bar
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.tokenizer import Tokenizer
from bioseqlm.settings import STRICT, parse_settings, read_json

log = logging.getLogger(__name__)

_CONFIG_FILE = "predictor.json"
_MEMBERS_FOLDER = "members"
_MODEL_FOLDER = "model"
_TRAINING_FILE = "training.safetensors"


@dataclass(frozen=True)
class _Stored:
    __pydantic_config__ = STRICT

    format: str
    format_version: int
    task: Task
    tokenizer: Tokenizer
    members: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], float]  # the weights, by their folders' names
    margins: tuple[NonNegativeFloat, ...]
    base_layers: tuple[int, ...]  # empty if no member reads the base model


@dataclass(frozen=True)
class Predictor:
    files: MemberFiles
    members: Mapping[str, Member]
    blend: Blend
    margins: tuple[float, ...]  # of each number's interval, on its scale

    @property
    def training(self) -> TrainingSet:
        return self.files.training

    def outputs(self, corpus: Corpus) -> Iterator[np.ndarray]:
        """Blocks [rows, targets, classes or 1] that hold all the rows, in order."""
        length = int(np.median(self.training.data.corpus.lengths))
        if any(member.reads_positions for member in self.members.values()) and (
            others := int((corpus.lengths != length).sum())
        ):
            log.warning(
                "The predictor learned positions in sequences of %s. For the %s of another length, "
                "they may be out of step.",
                counted(length, "residue"),
                counted(others, "sequence"),
            )
        for block in member_outputs(self.members, corpus, self.training.task):
            yield self.blend(dict(zip(self.members, block.swapaxes(0, 1), strict=True)), len(block))

    def bounds(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two ends [rows, targets] of each number's interval."""
        margins, task = np.array(self.margins)[:, None], self.training.task
        return task.predictions(outputs - margins), task.predictions(outputs + margins)

    def save(self, folder: Path) -> None:
        base, data = self.files.base, self.training.data
        layers: tuple[int, ...] = ()
        if base is not None and any(map(self.files.reads_base, self.members.values())):
            save_model(base.model, folder / _MODEL_FOLDER)
            layers = base.layers
        for name, member in self.members.items():
            self.files.save(member, folder / _MEMBERS_FOLDER / name)
        arrays = {"tokens": data.corpus.tokens, "offsets": data.corpus.offsets, "targets": data.targets}
        if self.training.task.classes:
            arrays["targets"] = data.targets.astype(np.float32)
        write_weights({name: torch.tensor(array) for name, array in arrays.items()}, folder / _TRAINING_FILE)
        stored = _Stored(
            **PREDICTOR_FORMAT.header(),
            task=self.training.task,
            tokenizer=data.corpus.tokenizer,
            members=dict(self.blend.weights),
            margins=self.margins,
            base_layers=layers,
        )
        write_json(folder / _CONFIG_FILE, asdict(stored))

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> "Predictor":
        path = folder / _CONFIG_FILE
        if not path.is_file():
            raise BioseqlmError(
                f"{folder} is not a predictor: it has no {_CONFIG_FILE}. Give a folder that `finetune` wrote "
                "from labels; one from pairs goes to `generate --source`."
            )
        PREDICTOR_FORMAT.check(content := read_json(path), path)
        stored = parse_settings(_Stored, content, str(path))
        training = TrainingSet(stored.task, _read_training(folder / _TRAINING_FILE, stored))
        base = None
        if stored.base_layers:
            base = Embeddings(load_model_folder(folder / _MODEL_FOLDER), runtime, stored.base_layers)
        files = MemberFiles(training, runtime, base)
        members = {name: files.load(folder / _MEMBERS_FOLDER / name) for name in stored.members}
        return cls(files, members, Blend(training.constant, stored.members), stored.margins)


def former_parts(folder: Path, model: LanguageModel) -> list[Path]:
    """The subfolders of an earlier predictor, which a new one replaces. A user's own are refused."""
    stored = read_json(folder / _CONFIG_FILE) if (folder / _CONFIG_FILE).is_file() else {}
    is_ours = {_MEMBERS_FOLDER: bool(stored), _MODEL_FOLDER: bool(stored.get("base_layers"))}
    parts = [folder / name for name in is_ours if (folder / name).exists()]
    for part in parts:
        if not is_ours[part.name] or Path(model.name).resolve().is_relative_to(part.resolve()):
            raise BioseqlmError(f"A predictor in {folder} would replace {part}. Choose another output.")
    return parts


def member_outputs(members: Mapping[str, Member], corpus: Corpus, task: Task) -> Iterator[np.ndarray]:
    """Blocks [rows, members, targets, classes or 1]. Part by part, so that members share a model's pass."""
    views = Views(corpus, task)

    def of_each_view() -> Iterator[np.ndarray]:
        with progress_bar("Predicting", len(views.corpus.tokens)) as bar:
            for part in views.corpus.parts(RESIDUES_AT_ONCE):
                offsets = part.offsets if task.per_residue else np.arange(len(part) + 1)
                outputs = np.empty((offsets[-1], len(members), *task.shape), np.float32)
                for index, member in enumerate(members.values()):
                    outputs[:, index] = member.outputs(part)
                yield from np.split(outputs, offsets[1:-1])
                bar.update(len(part.tokens))

    return views.joined(of_each_view())


def _read_training(path: Path, stored: _Stored) -> Labelled:
    arrays = {name: tensor.numpy().copy() for name, tensor in read_weights(path).items()}
    if arrays.keys() == {"tokens", "offsets", "targets"}:
        corpus = Corpus(stored.tokenizer, arrays["tokens"], arrays["offsets"])
        data = Labelled(corpus, arrays["targets"], stored.task.per_residue)
        if data.targets.shape == (data.row_offsets[-1], len(stored.task.targets)):
            return data
    raise BioseqlmError(f"{path} does not fit {_CONFIG_FILE}. Check that all files come from one predictor.")
