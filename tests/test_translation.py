import numpy as np
import pandas as pd
import pytest
from support import DNA, random_sequences, tiny_model

import bioseqlm
from bioseqlm import BioseqlmError

PROTEINS = random_sequences("KFLM", np.random.default_rng(0).integers(5, 60, 300))


def gene(protein):
    """Lysine's codon depends on the residue two further on, which its neighbours do not tell."""
    codons = {"F": "TTC", "L": "CTG", "M": "ATG"}
    return "".join(
        codons.get(letter) or ("AAA" if protein[i + 2 : i + 3] in "FL" else "AAG")
        for i, letter in enumerate(protein)
    )


def finetune(tmp_path, sources, targets, model=None, **options):
    pd.DataFrame({"source": sources, "target": targets}).to_csv(tmp_path / "pairs.csv", index=False)
    model = model or tiny_model(architecture="encoder-decoder", layers=1, convolution_size=5)
    return bioseqlm.finetune(model, tmp_path / "pairs.csv", tmp_path / "out", **options)


def test_codons_are_learned_beyond_the_baselines(tmp_path, caplog):
    metrics = finetune(
        tmp_path, PROTEINS, [gene(protein) + "TAA" for protein in PROTEINS], max_epochs=6, alphabet="protein"
    )
    assert "removed 300 final stop codons" in caplog.text
    assert (metrics["task"], metrics["aligned_ratio"]) == ("translation", 3)
    assert metrics["scores"]["accuracy"] > 0.98
    assert all(0.8 < entry["scores"]["accuracy"] < 0.93 for entry in metrics["baselines"].values())
    assert bioseqlm.generate(tmp_path / "out", source=["MKLFKLM"])[0].sequence == "ATGAAACTGTTCAAGCTGATG"


def test_the_likeliest_codon_wins_though_its_first_base_is_the_rarer(tmp_path):
    rng, serine = np.random.default_rng(0), {"AGC": 0.4, "TCA": 0.15, "TCC": 0.15, "TCG": 0.15, "TCT": 0.15}
    genes = ["ATG" + "".join(rng.choice(list(serine), n, p=list(serine.values()))) for n in range(1, 100)]
    finetune(tmp_path, ["M" + "S" * n for n in range(1, 100)], genes, max_epochs=4, alphabet="protein")
    (result,) = bioseqlm.generate(tmp_path / "out", source=["MSSSSS"], alphabet="protein")
    assert result.sequence == "ATG" + "AGC" * 5


def test_targets_of_free_length_are_learned_with_their_end(tmp_path):
    sources = [
        first + "".join(rest)
        for first, rest in zip(DNA * 75, random_sequences("AC", range(3, 303)), strict=True)
    ]
    sources = [text[: 3 + index % 9] for index, text in enumerate(sources)]
    answers = {"A": "GG", "C": "TTGCA", "G": "C", "T": "GATTACA"}
    model = tiny_model("dna", architecture="encoder-decoder", layers=1)
    metrics = finetune(tmp_path, sources, [answers[text[0]] for text in sources], model, max_epochs=8)
    assert metrics["aligned_ratio"] == 0
    assert metrics["scores"]["exact"] == 1 > 2 * metrics["baselines"]["commonest target"]["scores"]["exact"]
    assert [result.sequence for result in bioseqlm.generate(tmp_path / "out", source=["TCA", "GAAC"])] == [
        "GATTACA",
        "C",
    ]


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        ("", {}, "row 301: the source or the target is empty"),
        ("A" * 5000, {}, "row 301: 5,000 residues"),
        ("ATG", {"model": tiny_model()}, "--objective denoise"),
        ("ATG", {"method": "probe"}, "holds pairs"),
    ],
    ids=["empty", "too long", "encoder", "probe"],
)
def test_pairs_that_cannot_be_learned_are_refused(tmp_path, last, options, message):
    with pytest.raises(BioseqlmError, match=message):
        finetune(tmp_path, PROTEINS, [*map(gene, PROTEINS[:-1]), last], **options)
