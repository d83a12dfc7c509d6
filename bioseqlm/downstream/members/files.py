"""A member's folder: member.json, and the tensors of its head and of what it reads."""

from dataclasses import asdict, dataclass, fields, make_dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bioseqlm.downstream.members.heads import Head, HeadConfig
from bioseqlm.downstream.members.homologue import Homologue, TrainingSet
from bioseqlm.downstream.members.kmers import Kmers, OneHot
from bioseqlm.downstream.members.member import Member
from bioseqlm.downstream.members.states import Embeddings, States
from bioseqlm.downstream.members.word2vec import WordVectors, vectors_shape
from bioseqlm.errors import BioseqlmError
from bioseqlm.inference.runtime import Runtime
from bioseqlm.models.folder import load_model_folder, save_model
from bioseqlm.models.weights import assign_weights, check_weights, read_weights, write_weights
from bioseqlm.nn.lora import adapter_shapes
from bioseqlm.outputs import write_json
from bioseqlm.settings import STRICT, parse_settings, read_json

_KINDS: dict[str, Any] = {
    "one-hot": OneHot,
    "k-mers": Kmers,
    "word-vectors": WordVectors,
    "homologue": Homologue,
    "states": States,
}
_CONFIG_FILE = "member.json"
_HEAD_FILE = "head.safetensors"
_VECTORS_FILE = "vectors.safetensors"
_ADAPTER_FILE = "adapter.safetensors"
_MODEL_FOLDER = "model"


@dataclass(frozen=True)
class _Stored:
    __pydantic_config__ = STRICT

    kind: str
    features: dict[str, Any]
    head: HeadConfig | None
    base_model: str | None = None  # its fingerprint, if the member reads the predictor's base model
    adapter_rank: int = 0


@dataclass
class MemberFiles:
    """Members share the training set and the frozen `base` model, which are stored once, elsewhere."""

    training: TrainingSet
    runtime: Runtime
    base: Embeddings | None

    def reads_base(self, member: Member) -> bool:
        model = member.features.source.model if isinstance(member.features, States) else None
        return self.base is not None and model is self.base.model

    def save(self, member: Member, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        features: Any = member.features
        stored = _Stored(
            next(kind for kind, cls in _KINDS.items() if isinstance(features, cls)),
            {
                field.name: getattr(features, field.name)
                for field in fields(features)
                if field.name != "source"
            },
            member.head.config if member.head else None,
        )
        if member.head:
            write_weights(member.head.state_dict(), folder / _HEAD_FILE)
        if isinstance(features, WordVectors):
            write_weights({"vectors": torch.from_numpy(features.source)}, folder / _VECTORS_FILE)
        elif self.reads_base(member):
            stored = replace(stored, base_model=self._fingerprint)
            if adapter := features.source.adapter:
                write_weights(adapter, folder / _ADAPTER_FILE)
                stored = replace(stored, adapter_rank=min(next(iter(adapter.values())).shape))
        elif isinstance(features, States):
            save_model(features.source.model, folder / _MODEL_FOLDER)
        write_json(folder / _CONFIG_FILE, asdict(stored))

    def load(self, folder: Path) -> Member:
        path = folder / _CONFIG_FILE
        stored = parse_settings(_Stored, read_json(path), str(path))
        if (kind := _KINDS.get(stored.kind)) is None:
            raise BioseqlmError(f"{path} is damaged: it names the kind {stored.kind!r}. Copy it again.")
        plain = make_dataclass("Settings", [(x.name, x.type) for x in fields(kind) if x.name != "source"])
        settings = dict(vars(parse_settings(plain, stored.features, str(path))))
        if kind not in (OneHot, Kmers):
            settings["source"] = self._source(kind, settings.get("layer", 0), stored, folder)
        features = kind(**settings)
        if stored.head is None:
            return Member(features, None)
        weights = read_weights(folder / _HEAD_FILE)
        with torch.device("meta"):
            head = Head(stored.head, len(weights.get("center", np.empty(1))), self.training.task.shape)
        assign_weights(head, weights, folder / _HEAD_FILE)
        return Member(features, head.eval())

    def _source(self, kind: type, layer: int, stored: _Stored, folder: Path) -> object:
        if kind is WordVectors:
            tensors = read_weights(folder / _VECTORS_FILE)
            words, _ = vectors_shape(self.training.data.corpus.tokenizer)
            check_weights(
                tensors, {"vectors": (words, *tensors.get("vectors", np.empty(0)).shape[1:])}, folder
            )
            return tensors["vectors"].numpy().copy()
        if kind is Homologue:
            return self.training
        if stored.base_model is None:
            return Embeddings(load_model_folder(folder / _MODEL_FOLDER), self.runtime, (layer,))
        if self.base is None or stored.base_model != self._fingerprint:
            raise BioseqlmError(
                f"{folder} was trained on another base model than the one in the predictor's folder "
                f"{_MODEL_FOLDER!r}. Put back the model with the fingerprint {stored.base_model[:12]}."
            )
        if not stored.adapter_rank:
            return self.base
        adapter = read_weights(folder / _ADAPTER_FILE)
        check_weights(adapter, adapter_shapes(self.base.model, stored.adapter_rank, "stack"), folder)
        return Embeddings(self.base.model, self.runtime, (layer,), adapter)

    @cached_property
    def _fingerprint(self) -> str:
        assert self.base is not None
        return self.base.model.fingerprint()
