"""Small labelled tables whose rules are easy to learn, and a quick way to fine-tune on them."""

import pandas as pd
from support import PROTEIN, random_sequences, tiny_model

import bioseqlm

# Some are longer than the model's context.
SEQUENCES = [
    random_sequences("AKLE" + "KW"[n % 2] * 4 + "CCC" * (n % 3 == 0), [15 + n % 31], seed=n)[0]
    for n in range(200)
]
LABELS = {
    "classification": lambda text: "with" if "W" in text else "without",
    "multi-label": lambda text: ";".join(letter for letter in "CW" if letter in text) or "none",
    "regression": lambda text: 1000 + 50 * text.count("K") / len(text),
    "residue-classification": lambda text: text.translate(str.maketrans("AKLEWC", "hchcrr")),
    "residue-regression": lambda text: " ".join(str(PROTEIN.index(letter) / 3) for letter in text),
}


def make_table(task, sequences=SEQUENCES):
    splits = ["train"] * (len(sequences) - 80) + ["valid"] * 40 + ["test"] * 40
    return pd.DataFrame(
        {"sequence": sequences, "label": map(LABELS.get(task, task), sequences), "split": splits}
    )


def finetune(table, folder, model=None, **options):
    table.to_csv(folder.with_suffix(".csv"), index=False)
    options = {"learning_rate": 3e-3, "max_epochs": 5, "baselines": "cheap"} | options
    return bioseqlm.finetune(model or tiny_model(), folder.with_suffix(".csv"), folder, **options)
