"""The demo's steps. Each is a call of the public interface, on files that a user could have brought."""

import logging
from contextlib import chdir
from pathlib import Path
from typing import Any

import bioseqlm
from bioseqlm.demo.sample import write_inputs
from bioseqlm.errors import BioseqlmError
from bioseqlm.outputs import staged_folder

log = logging.getLogger(__name__)

_PRETRAINING_SHARE = 0.22  # of the time
_FINETUNING_SHARE = 0.66


def run_demo(output: Path, max_minutes: float, force: bool) -> dict[str, Any]:
    if not 0 < max_minutes < float("inf"):
        raise BioseqlmError(f"The demo cannot take {max_minutes} minutes. Give a number above 0.")
    # Relative paths, since the results record them and the folder moves at the end.
    with staged_folder(output, force) as folder, chdir(folder):
        write_inputs(Path("inputs"))

        log.info("Step 1 of 3: pretrain on part of the genome of Leptospira kirschneri.")
        pretraining = bioseqlm.pretrain(
            "inputs/train.fasta",
            "pretrained",
            config="inputs/config.yaml",
            valid="inputs/valid.fasta",
            max_minutes=_PRETRAINING_SHARE * max_minutes,
        )
        model = bioseqlm.load("pretrained")

        log.info("\nStep 2 of 3: embed every base of the test contigs.")
        bioseqlm.embed_file(model, "inputs/test.fasta", "embeddings.h5")
        with bioseqlm.open_embeddings("embeddings.h5") as embeddings:
            shape = int(embeddings.lengths.sum()), embeddings[0].shape[1]

        log.info("\nStep 3 of 3: learn to find genes, with the pretrained model and with an untrained one.")
        genes = bioseqlm.finetune(
            model,
            "inputs/genes.csv",
            "gene-predictor",
            method="full",
            baselines="untrained",
            max_minutes=_FINETUNING_SHARE * max_minutes,
        )
        bioseqlm.predict_file("gene-predictor", "inputs/test.fasta", "predictions.csv")
    return {"pretraining": pretraining, "embedding_shape": shape, "genes": genes}
