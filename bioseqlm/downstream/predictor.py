"""A language model with a linear head, and the one folder that holds both."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from bioseqlm.downstream.metrics import Scores
from bioseqlm.downstream.probe import Features, LinearHead, embedding_features, score_head
from bioseqlm.downstream.tasks import Labelled, Task
from bioseqlm.errors import BioseqlmError
from bioseqlm.formats import PREDICTOR_FORMAT
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import Runtime
from bioseqlm.models.folder import load_model_folder, save_model
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.models.weights import check_weights, read_weights, write_weights
from bioseqlm.outputs import write_json
from bioseqlm.settings import parse_settings, read_json

_CONFIG_FILE = "predictor.json"
_HEAD_FILE = "head.safetensors"
_MODEL_FOLDER = "model"


@dataclass(frozen=True)
class Predictor:
    model: LanguageModel
    task: Task
    head: LinearHead

    def features(self, runtime: Runtime) -> Features:
        return embedding_features(Runner(self.model, runtime), self.task.per_residue)

    def score(self, data: Labelled, runtime: Runtime) -> Scores:
        return score_head(self.task, self.features(runtime), self.head, data)

    def save(self, folder: Path) -> None:
        write_json(folder / _CONFIG_FILE, {**PREDICTOR_FORMAT.header(), "task": asdict(self.task)})
        write_weights(
            {name: torch.from_numpy(part) for name, part in vars(self.head).items()}, folder / _HEAD_FILE
        )
        save_model(self.model, folder / _MODEL_FOLDER)

    @classmethod
    def load(cls, folder: Path) -> "Predictor":
        path = folder / _CONFIG_FILE
        if not path.is_file():
            raise BioseqlmError(
                f"{folder} is not a predictor: it has no {_CONFIG_FILE}. Give a folder that `finetune` wrote "
                "from labels; one from pairs goes to `generate --source`."
            )
        stored = read_json(path)
        PREDICTOR_FORMAT.check(stored, path)
        task = parse_settings(Task, stored.get("task"), f"{path}, task")
        model = load_model_folder(folder / _MODEL_FOLDER)
        head = read_weights(folder / _HEAD_FILE)
        check_weights(head, {"weight": (task.outputs, model.config.width), "bias": (task.outputs,)}, folder)
        return cls(model, task, LinearHead(head["weight"].numpy().copy(), head["bias"].numpy().copy()))
