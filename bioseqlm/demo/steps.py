"""The demo's steps. Each is a call of the public interface, on files that a user could have brought."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import bioseqlm
from bioseqlm.demo.sample import write_inputs
from bioseqlm.errors import BioseqlmError
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.outputs import staged_folder

log = logging.getLogger(__name__)

_PRETRAINING_SHARE = 0.25  # of the time
_FINETUNING_SHARE = 0.3  # for each of two runs


def run_demo(output: Path, max_minutes: float, force: bool) -> dict[str, Any]:
    if not 0 < max_minutes < float("inf"):
        raise BioseqlmError(f"The demo cannot take {max_minutes} minutes. Give a number above 0.")
    with staged_folder(output, force) as folder:
        inputs = folder / "inputs"
        write_inputs(inputs)

        log.info("\nStep 1 of 3: pretrain on part of the genome of Leptospira kirschneri.")
        pretraining = bioseqlm.pretrain(
            inputs / "train.fasta",
            folder / "model",
            valid=inputs / "valid.fasta",
            max_minutes=_PRETRAINING_SHARE * max_minutes,
        )
        model = bioseqlm.load(folder / "model")

        log.info("\nStep 2 of 3: embed every base of the test contigs.")
        bioseqlm.embed_file(model, inputs / "test.fasta", folder / "embeddings.h5")
        with bioseqlm.open_embeddings(folder / "embeddings.h5") as embeddings:
            shape = int(embeddings.lengths.sum()), embeddings[0].shape[1]

        def learn_genes(start: LanguageModel, predictor: Path) -> dict[str, Any]:
            minutes = _FINETUNING_SHARE * max_minutes
            return bioseqlm.finetune(
                start, inputs / "genes.csv", predictor, method="full", max_minutes=minutes
            )

        log.info("\nStep 3 of 3: learn to find genes, with the pretrained model and with an untrained one.")
        genes = learn_genes(model, folder / "gene-predictor")
        bioseqlm.predict_file(folder / "gene-predictor", inputs / "test.fasta", folder / "predictions.csv")
        with TemporaryDirectory() as scratch:
            control = learn_genes(LanguageModel.new(model.config, model.tokenizer, 0), Path(scratch))
    return {
        "pretraining": pretraining,
        "embedding_shape": shape,
        "genes": genes,
        "genes_without_pretraining": control,
    }
