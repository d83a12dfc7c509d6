"""Language models for DNA, RNA and protein.

The names in `__all__` are the public interface. Every submodule is private and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bioseqlm.errors import BioseqlmError
from bioseqlm.version import __version__

if TYPE_CHECKING:
    from bioseqlm.analysis.attention import attention
    from bioseqlm.analysis.contacts import contacts, contacts_file
    from bioseqlm.analysis.inspection import inspect
    from bioseqlm.analysis.projection import project
    from bioseqlm.analysis.scoring import score
    from bioseqlm.downstream.embedder import Embedder
    from bioseqlm.downstream.finetuning import finetune
    from bioseqlm.downstream.prediction import predict, predict_file
    from bioseqlm.downstream.splitting import split
    from bioseqlm.exchange.esm_extract import esm_extract
    from bioseqlm.exchange.exporting import export
    from bioseqlm.inference.embedding import embed, embed_file
    from bioseqlm.inference.embedding_file import open_embeddings
    from bioseqlm.inference.evaluation import evaluate
    from bioseqlm.inference.generation import generate
    from bioseqlm.models.loading import load
    from bioseqlm.training.pretraining import pretrain

__all__ = [
    "BioseqlmError",
    "Embedder",
    "__version__",
    "attention",
    "contacts",
    "contacts_file",
    "embed",
    "embed_file",
    "esm_extract",
    "evaluate",
    "export",
    "finetune",
    "generate",
    "inspect",
    "load",
    "open_embeddings",
    "predict",
    "predict_file",
    "pretrain",
    "project",
    "score",
    "split",
]

# Imported on first use, so that `--help` and `open_embeddings` never wait for torch.
_HOMES = {
    "Embedder": "downstream.embedder",
    "attention": "analysis.attention",
    "contacts": "analysis.contacts",
    "contacts_file": "analysis.contacts",
    "embed": "inference.embedding",
    "embed_file": "inference.embedding",
    "esm_extract": "exchange.esm_extract",
    "evaluate": "inference.evaluation",
    "export": "exchange.exporting",
    "finetune": "downstream.finetuning",
    "generate": "inference.generation",
    "inspect": "analysis.inspection",
    "load": "models.loading",
    "open_embeddings": "inference.embedding_file",
    "predict": "downstream.prediction",
    "predict_file": "downstream.prediction",
    "pretrain": "training.pretraining",
    "project": "analysis.projection",
    "score": "analysis.scoring",
    "split": "downstream.splitting",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'bioseqlm' has no attribute {name!r}")
        return getattr(import_module(f"bioseqlm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
