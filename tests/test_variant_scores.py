"""Each method against a slow and obvious way to the same number."""

import numpy as np
import pandas as pd
import pytest
import torch
from Bio.Seq import reverse_complement
from numpy.testing import assert_allclose
from scipy.stats import spearmanr
from support import DNA, PROTEIN, jiggled, names_in, random_sequences, tiny_model, write_fasta

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.sequences.tokenizer import Tokenizer

WILD = "MKTAYIAKQRQISFVKSHFS"
SUBSTITUTIONS = {"M1W": "W" + WILD[1:], "S20C": WILD[:-1] + "C", "A4G:H18P": "MKTGYIAKQRQISFVKSPFS"}
INDELS = {"M1del": WILD[1:], "S20dup": WILD + "S", "Q9_R10insGG": "MKTAYIAKQGGRQISFVKSHFS"}


@torch.no_grad()
def masked_logs(model, text, position):
    tokens, tokenizer = model.tokenizer.encode(text), model.tokenizer
    hidden = tokens.copy()
    hidden[position] = tokenizer.sentinel_ids[0] if len(tokenizer.sentinel_ids) else tokenizer.mask_id
    if model.decoder is None:
        return model(model.pack([hidden]))[position + 1].log_softmax(0)
    before = hidden[position : position + 1] if len(tokenizer.sentinel_ids) else tokens[:position]
    return model(model.pack([before]), source=model.pack([hidden]))[len(before)].log_softmax(0)


def pseudo_likelihoods(model, text):
    return np.array([masked_logs(model, text, n)[int(x)] for n, x in enumerate(model.tokenizer.encode(text))])


@torch.no_grad()
def likelihood(model, text, ends=True):
    """One pass for each prefix."""
    tokens = model.tokenizer.encode(text)
    answers = [*tokens.tolist(), *[model.tokenizer.eos_id] * ends]
    return sum(model(model.pack([tokens[:n]]))[n].log_softmax(0)[x].item() for n, x in enumerate(answers))


def marginal_sum(model, wild, mutant, logs_at):
    pairs = enumerate(zip(*(model.tokenizer.encode(x).tolist() for x in (wild, mutant)), strict=True))
    return sum(float(logs_at(n)[new] - logs_at(n)[old]) for n, (old, new) in pairs if old != new)


def masked_model(kind):
    if kind == "sentinels":
        config = tiny_model(architecture="encoder-decoder").config
        return jiggled(LanguageModel.new(config, Tokenizer.for_alphabet("protein", sentinels=2), 0)).eval()
    changes = {
        "infilling": {"architecture": "encoder-decoder", "denoising": "infilling"},
        "biased": {"positions": "distance-bias", "norm_place": "after"},
    }
    return tiny_model(**changes.get(kind, {"token_dropout": 0.12}))


def scores(model, variants, wild=WILD, **options):
    return bioseqlm.score(model, [wild], variants=variants, **options)["score"]


@pytest.mark.parametrize("kind", ["encoder", "biased", "sentinels", "infilling"])
def test_masked_marginals_and_pseudo_likelihood(kind):
    model, mutants = masked_model(kind), SUBSTITUTIONS | INDELS
    expected = [
        marginal_sum(model, WILD, x, lambda n: masked_logs(model, WILD, n)) for x in SUBSTITUTIONS.values()
    ]
    assert_allclose(scores(model, SUBSTITUTIONS), expected, atol=1e-4)
    expected = [
        pseudo_likelihoods(model, x).sum() - pseudo_likelihoods(model, WILD).sum() for x in mutants.values()
    ]
    assert_allclose(scores(model, mutants, method="pseudo-likelihood"), expected, atol=1e-3)


def test_wild_type_marginals():
    model = tiny_model()
    logs = model(model.pack([model.tokenizer.encode(WILD)])).detach().log_softmax(1)[1:]
    expected = [marginal_sum(model, WILD, x, logs.__getitem__) for x in SUBSTITUTIONS.values()]
    assert_allclose(scores(model, SUBSTITUTIONS, method="wildtype-marginals"), expected, atol=1e-4)


def test_likelihood():
    model, mutants = tiny_model(architecture="decoder"), SUBSTITUTIONS | INDELS | {"WT": WILD}
    table = bioseqlm.score(model, [WILD], variants=mutants)
    assert_allclose(
        table["score"], [likelihood(model, x) - likelihood(model, WILD) for x in mutants.values()], atol=1e-3
    )
    assert set(table["method"]) == {"likelihood"}
    with pytest.raises(BioseqlmError, match=r"masked-marginals does not suit.*likelihood"):
        scores(model, mutants, method="masked-marginals")


def test_indels_take_a_local_method_and_doubtful_rows_get_a_note(caplog):
    model = tiny_model()
    variants = ["A4G", "K2del", "Q9_R10insG", "Y5*", "M1*", "A4B", "control"]
    table, wild = bioseqlm.score(model, [WILD], variants=variants), pseudo_likelihoods(model, WILD)
    shorter, longer = (pseudo_likelihoods(model, x) for x in ("M" + WILD[2:], f"{WILD[:9]}G{WILD[9:]}"))
    expected = [
        shorter[:9].sum() - wild[0] - wild[2:10].sum(),
        longer[1:18].sum() - wild[1:17].sum() - wild[1:17].mean(),
        pseudo_likelihoods(model, WILD[:4]).sum() - wild[:4].sum(),
        np.nan,
    ]
    assert_allclose(table["score"][1:5], expected, atol=1e-3)
    assert table["method"][:3].tolist() == ["masked-marginals", *["local-pseudo-likelihood"] * 2]
    notes = [note.split()[0] for note in table["note"].fillna("-")]
    assert notes == ["-", "-", "-", "large", "not", "has", "shares"]
    assert "large change of length" in caplog.text


@pytest.mark.parametrize(("position", "start"), [(0, 0), (100, 85), (199, 168)])
def test_a_long_sequence_is_read_around_the_site(position, start):
    (wild,) = random_sequences(PROTEIN[1:], [200])
    window, mutant = wild[start : start + 32], f"{wild[:position]}A{wild[position + 1 :]}"[start : start + 32]
    variant, encoder, decoder = (
        f"{wild[position]}{position + 1}A",
        tiny_model(),
        tiny_model(architecture="decoder"),
    )
    expected = marginal_sum(encoder, window, mutant, lambda n: masked_logs(encoder, window, n))
    assert scores(encoder, [variant], wild)[0] == pytest.approx(expected, abs=1e-4)
    expected = likelihood(decoder, mutant, start == 168) - likelihood(decoder, window, start == 168)
    assert scores(decoder, [variant], wild)[0] == pytest.approx(expected, abs=1e-3)
    for model in (encoder, decoder):
        assert np.isfinite(
            scores(model, ["10_150del", "9_10ins" + "W" * 70, f"{wild[0]}1A:199del"], wild)
        ).all()


@pytest.mark.parametrize("architecture", ["encoder", "decoder"])
def test_a_vcf_file_is_scored_on_both_strands(tmp_path, architecture):
    model, (other, genome) = tiny_model("dna", architecture=architecture), random_sequences(DNA, [40, 24])
    new = DNA.replace(genome[4], "")[0]
    records = [f"s1\t5\t.\t{genome[4]}\t{new},<DUP>", f"s1\t9\t.\t{genome[8:11]}\t{genome[8]}"]
    (tmp_path / "v.vcf").write_text("\n".join(["#CHROM\tPOS\tID\tREF\tALT", *records]))
    table = bioseqlm.score(
        model, write_fasta(tmp_path / "g.fa", [other, genome]), variants=tmp_path / "v.vcf"
    )
    assert list(table)[:7] == ["CHROM", "POS", "ID", "REF", "ALT", "score", "method"]
    assert (table["score"].isna().tolist(), "both strands" in table["method"][0]) == (
        [False, True, False],
        True,
    )
    mutant = genome[:4] + new + genome[5:]
    backward = scores(model, [reverse_complement(mutant)], reverse_complement(genome), alphabet="dna")[0]
    assert table["score"][0] == pytest.approx((scores(model, [mutant], genome)[0] + backward) / 2, abs=1e-4)


def test_a_scan_has_every_substitution_and_a_picture(tmp_path):
    model = tiny_model()
    table = bioseqlm.score(model, [WILD], tmp_path / "scan.csv", offset=-100)
    assert names_in(tmp_path) == ["scan.csv", "scan.png"]
    assert (len(table), table["mutant"][0], table["position"].max()) == (20 * 19, "M101A", 120)
    assert_allclose(scores(model, tmp_path / "scan.csv", offset=-100), table["score"], atol=1e-6)


def test_the_inputs_columns_are_kept_as_they_are(tmp_path):
    (tmp_path / "v.csv").write_text("ID,Mutant,score,x,x\n007,A4G,1.50,=1+1,\n008,,2,b,c\n")
    bioseqlm.score(tiny_model(), [WILD], tmp_path / "out.csv", variants=tmp_path / "v.csv")
    header, first, second = (tmp_path / "out.csv").read_text().splitlines()
    assert header == "ID,Mutant,input_score,x,input_x,score,method,note"
    assert first.startswith("007,A4G,1.50,'=1+1,,")
    assert second == "008,,2,b,c,,,not scored: it spells out no sequence"


@pytest.fixture(scope="module")
def family():
    """Aligned rows. Position 11 is often W, and 21 is always the wild type's."""
    rng = np.random.default_rng(0)
    (wild,) = random_sequences(PROTEIN.replace("W", ""), [70])
    rows = np.where(rng.random((40, 70)) < 0.15, rng.choice(list(PROTEIN), (40, 70)), list(wild))
    for start in (0, 17, 40, 62):  # so that no local alignment is in doubt
        rows[:, start : start + 8] = list(wild[start : start + 8])
    rows[::2, 10], rows[::5, 43:45] = "W", "-"
    return wild, ["".join(row) for row in rows]


def test_homologues_in_any_form_give_one_profile_that_is_blended_in(tmp_path, family):
    wild, rows = family
    aligned = [f"{row[:20]}{'PG' if n == 3 else '--'}{row[20:]}" for n, row in enumerate([wild, *rows])]
    stockholm = "".join(f"s{n} {row}\n" for n, row in enumerate(aligned))
    (tmp_path / "f.sto").write_text(f"# STOCKHOLM 1.0\n{stockholm}//\n")
    files = [
        write_fasta(tmp_path / "f.afa", aligned),
        tmp_path / "f.sto",
        write_fasta(tmp_path / "f.a3m", [f"{x[:20]}{x[20:22].strip('-').lower()}{x[22:]}" for x in aligned]),
        write_fasta(
            tmp_path / "f.fa", [*(x.replace("-", "") for x in aligned), *random_sequences(PROTEIN, [70], 9)]
        ),
    ]
    model, variants = (
        tiny_model(),
        [f"{wild[10]}11W", f"{wild[20]}21W", f"{wild[10]}11W:{wild[20]}21W", "30del"],
    )
    table, *others = (
        bioseqlm.score(model, [wild], variants=variants, homologs=x, profile_weight=0.25) for x in files
    )
    for other in others:
        assert_allclose(other["profile_score"], table["profile_score"], atol=0.02)
    common, unseen, both, _ = table["profile_score"]
    assert (common > unseen + 1.5, both) == (True, pytest.approx(common + unseen))
    assert_allclose(table["model_score"], scores(model, variants, wild), atol=1e-6)
    blend = (0.75 * table["model_score"] + 0.25 * table["profile_score"]).fillna(table["model_score"])
    assert_allclose(table["score"], blend)
    share = (scores(model, variants, wild, homologs=files[0]) - table["model_score"]) / (
        table["profile_score"] - table["model_score"]
    )
    assert_allclose(share[:3], 40 / (2 * 40 + 20), atol=1e-4)
    with pytest.raises(BioseqlmError, match="no sequence that aligns"):
        scores(
            model, variants, wild, homologs=write_fasta(tmp_path / "x.fa", random_sequences(PROTEIN, [70], 5))
        )


def test_an_alignment_whose_closest_row_is_a_fragment(tmp_path, family):
    wild, rows = family
    distant = [row.replace("L", "I").replace("K", "R").replace("D", "E").replace("T", "S") for row in rows]
    homologs = write_fasta(tmp_path / "f.afa", ["-" * 14 + wild[14:], *distant])
    assert (
        bioseqlm.score(tiny_model(), [wild], variants=[f"{wild[10]}11W"], homologs=homologs)["profile_score"][
            0
        ]
        > -1
    )


def test_a_crowd_of_near_copies_does_not_outvote_the_family(tmp_path, family):
    wild, rows = family
    crowd = [f"{rows[0][:20]}W{rows[0][21:65]}{a}{b}{rows[0][67:]}" for a in PROTEIN for b in PROTEIN]
    homologs = write_fasta(tmp_path / "f.afa", rows + crowd)
    assert (
        bioseqlm.score(tiny_model(), [wild], variants=[f"{wild[20]}21W"], homologs=homologs)["profile_score"][
            0
        ]
        < 1
    )


@pytest.mark.hub
@pytest.mark.parametrize(
    ("model", "assay", "published"),
    [
        ("esm2-8m", "TCRG1_MOUSE_Tsuboyama_2023_1E0L", 0.724),
        ("esm2-8m", "IF1_ECOLI_Kelsic_2016", 0.193),
        ("esm2-35m", "TCRG1_MOUSE_Tsuboyama_2023_1E0L", 0.707),
        ("esm2-35m", "IF1_ECOLI_Kelsic_2016", 0.477),
    ],
)
def test_proteingyms_published_figures(data, model, assay, published):
    folder = data / "proteingym"
    table = bioseqlm.score(model, folder / f"{assay}.fasta", variants=folder / f"{assay}.csv.gz")
    assert spearmanr(pd.to_numeric(table["DMS_score"]), table["score"]).statistic == pytest.approx(
        published, abs=0.002
    )
