"""From protein to E. coli's own coding DNA: pretrain, fine-tune on pairs, and translate the test proteins."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from Bio.Seq import translate
from common import cpu_name, parser_with_data, print_table

import bioseqlm

PRETRAINING_SHARE = 0.05


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--minutes", type=float, default=6)
    arguments = parser.parse_args()
    pairs = arguments.data / "codon_ecoli" / "data.csv.gz"
    table = pd.read_csv(pairs, keep_default_na=False)
    test = table[table["split"] == "test"]

    started = time.monotonic()
    with TemporaryDirectory() as folder:
        proteins, start, translator = (Path(folder, name) for name in ("proteins.csv", "start", "translator"))
        table[table["split"] == "train"].to_csv(proteins, columns=["source"], header=["sequence"])
        minutes = PRETRAINING_SHARE * arguments.minutes
        bioseqlm.pretrain(proteins, start, objective="denoise", max_minutes=minutes, device="cpu")
        metrics = bioseqlm.finetune(
            start, pairs, translator, max_minutes=arguments.minutes - minutes, device="cpu"
        )
        genes = [gene.sequence for gene in bioseqlm.generate(translator, source=list(test["source"]))]

    # Counted here from the generated text, apart from the score that finetune reports.
    ours, native = "".join(genes), "".join(test["target"])
    right = sum(ours[place : place + 3] == native[place : place + 3] for place in range(0, len(native), 3))
    accuracies = {"bioseqlm": 3 * right / len(native)}
    accuracies |= {name: entry["scores"]["accuracy"] for name, entry in metrics["baselines"].items()}
    print(f"{cpu_name()}; {(time.monotonic() - started) / 60:.1f} minutes in all; {metrics['methods']}")
    print_table(["", "test codons right"], ([name, f"{share:.1%}"] for name, share in accuracies.items()))
    back = sum(translate(gene) == protein for gene, protein in zip(genes, test["source"], strict=True))
    print(f"{back} of {len(test)} genes translate back.")


if __name__ == "__main__":
    main()
