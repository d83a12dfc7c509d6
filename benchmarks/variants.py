"""ProteinGym's figures for three assays, and the speed of a masked scan beside transformers."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np
import pandas as pd
import torch
from common import cpu_name, parser_with_data, print_table
from scipy.stats import spearmanr
from transformers import AutoTokenizer, EsmForMaskedLM

import bioseqlm

SCANNED = "BLAT_ECOLX_Stiffler_2015"
PUBLISHED = {  # for 8M and 35M
    "TCRG1_MOUSE_Tsuboyama_2023_1E0L": (0.724, 0.707),
    "IF1_ECOLI_Kelsic_2016": (0.193, 0.477),
    SCANNED: (0.399, 0.557),
}
REPOSITORY = "facebook/esm2_t6_8M_UR50D"
BATCH_SIZES = (1, 2, 4, 8, 16)
TRIED_POSITIONS = 32  # to find the best of them


@torch.inference_mode()
def their_scan(model: EsmForMaskedLM, ids: torch.Tensor, batch: int, positions: int) -> torch.Tensor:
    """Log-probabilities [positions, vocabulary]."""
    results = []
    for places in torch.arange(1, positions + 1).split(batch):
        masked, rows = ids.repeat(len(places), 1), torch.arange(len(places))
        masked[rows, places] = model.config.mask_token_id
        results.append(model(masked, torch.ones_like(masked)).logits[rows, places].log_softmax(1))
    return torch.cat(results)


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare_speed(wild_type: str, rounds: int) -> None:
    ours, theirs = bioseqlm.load(REPOSITORY), EsmForMaskedLM.from_pretrained(REPOSITORY)
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    scan = partial(their_scan, theirs, tokenizer(wild_type, return_tensors="pt").input_ids)
    scan(1, 2)
    batch = min(BATCH_SIZES, key=lambda size: timed(partial(scan, size, TRIED_POSITIONS)))
    results: dict[str, list] = {"ours": [], "theirs": []}
    works = {
        "ours": lambda: results["ours"].append(bioseqlm.score(ours, [wild_type], device="cpu")),
        "theirs": lambda: results["theirs"].append(scan(batch, len(wild_type))),
    }
    # In turns, so that drift falls on both alike.
    seconds = [[timed(work) for work in works.values()] for _ in range(rounds)]
    table, logs = results["ours"][0], results["theirs"][0].numpy()
    new, old = (
        logs[table["position"] - 1, table[x].map(tokenizer.get_vocab())] for x in ("substitute", "wild_type")
    )
    row = [f"{median(column):.1f}" for column in zip(*seconds, strict=True)]
    row += [f"{median(b / a for a, b in seconds):.2f}x", f"{np.abs(table['score'] - (new - old)).max():.0e}"]
    print_table(["bioseqlm, s", f"transformers at batch {batch}, s", "our lead", "largest difference"], [row])


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only-speed", action="store_true")
    arguments = parser.parse_args()
    folder, rows = arguments.data / "proteingym", []
    print(cpu_name())
    compare_speed("".join((folder / f"{SCANNED}.fasta").read_text().splitlines()[1:]), arguments.rounds)
    if arguments.only_speed:
        return
    for assay, figures in PUBLISHED.items():
        rows.append([assay])
        for model, published in zip(("esm2-8m", "esm2-35m"), figures, strict=True):
            table = bioseqlm.score(
                model, folder / f"{assay}.fasta", variants=folder / f"{assay}.csv.gz", device="cpu"
            )
            rows[-1] += [
                f"{spearmanr(pd.to_numeric(table['DMS_score']), table['score']).statistic:.4f}",
                f"{published}",
            ]
    print_table(["Spearman", "8M", "published", "35M", "published"], rows)


if __name__ == "__main__":
    main()
