"""One way out, for embedding files and for models."""

import logging
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from bioseqlm.errors import BioseqlmError
from bioseqlm.exchange.embedding_formats import SUFFIXES, export_embeddings
from bioseqlm.options import StrPath
from bioseqlm.outputs import staged_folder

if TYPE_CHECKING:
    from bioseqlm.models.language_model import LanguageModel
    from bioseqlm.models.loading import ModelSource

log = logging.getLogger(__name__)


def export(source: "ModelSource", output: StrPath, *, force: bool = False) -> None:
    """Write embeddings or a model in a form that other tools read.

    Args:
        source: An embedding file; a model shaped like ESM-2; or a predictor that fine-tuned one, whose
            model is exported with its adapter merged and without the predictor's head.
        output: For embeddings, its name chooses the format: .h5 with a dataset for each id, .npz, or, if they
            are pooled, .csv, .tsv or .parquet. For a model, a folder that transformers loads.
    """
    path = Path(source) if isinstance(source, str | PathLike) else None
    if path is not None and not path.is_dir() and (path.is_file() or path.suffix.lower() in SUFFIXES):
        export_embeddings(path, output, force)
        return
    # Embeddings need no torch.
    from bioseqlm.models.esm2_export import check_has_esm2_shape, save_as_esm2
    from bioseqlm.models.loading import as_model

    if Path(output).suffix.lower() in SUFFIXES:
        raise BioseqlmError(
            f"A model is exported to a folder, not to {output}. Embeddings come from `embed`."
        )
    if path is not None and Path(output).resolve().is_relative_to(path.resolve()) and Path(output).exists():
        raise BioseqlmError(f"{output} is part of the input. Choose another name for the output.")
    with staged_folder(output, force) as folder:
        is_predictor = path is not None and (path / "predictor.json").is_file()
        model = _fine_tuned(path) if path is not None and is_predictor else as_model(source)
        check_has_esm2_shape(model)
        save_as_esm2(model, folder)


def _fine_tuned(folder: Path) -> "LanguageModel":
    """The one with the most say in the predictor."""
    from bioseqlm.downstream.members.states import States
    from bioseqlm.downstream.predictor import Predictor
    from bioseqlm.inference.runtime import choose_runtime
    from bioseqlm.nn.lora import merged

    for name, member in Predictor.load(folder, choose_runtime("cpu", "fp32")).members.items():
        if name in ("lora", "full") and isinstance(member.features, States):
            log.info("Exporting the language model of the member %s, without its head.", name)
            return merged(member.features.source.model, member.features.source.adapter or {})
    raise BioseqlmError(f"{folder} holds no fine-tuned model. Run `finetune` with --method lora or full.")
