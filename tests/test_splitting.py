import numpy as np
import pandas as pd
import pytest
from Bio.Align import PairwiseAligner
from Bio.Seq import reverse_complement
from hypothesis import given
from hypothesis import strategies as st
from support import DNA, PROTEIN, random_sequences, tiny_model

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.downstream.dealing import draw_split
from bioseqlm.downstream.splits import SplitOptions, complete_split
from bioseqlm.sequences import homology, mmseqs
from bioseqlm.sequences.alignment import Aligner, Pieces
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.tokenizer import Tokenizer

(WILD_TYPE,) = random_sequences(PROTEIN, [40])


def corpus(sequences, alphabet="protein"):
    tokenizer = Tokenizer.for_alphabet(alphabet)
    return Corpus.of(map(tokenizer.encode, sequences), tokenizer)


def mutated(text, places, letters=PROTEIN, step=1):
    places = set(places)
    return "".join(
        letters[(letters.index(letter) + step) % len(letters)] if place in places else letter
        for place, letter in enumerate(text)
    )


def relative(text, identity, letters=PROTEIN, seed=0):
    places = np.random.default_rng(seed).permutation(len(text))[: round((1 - identity) * len(text))]
    return mutated(text, places, letters)


def families(identity, letters=PROTEIN):
    """Twenty, each of a founder and two relatives, one of which lacks three residues."""
    founders = random_sequences(letters, range(200, 300, 5))
    return [
        member
        for text in founders
        for member in (
            text,
            relative(text, identity, letters, 1),
            relative(text[:90] + text[93:], identity, letters, 2),
        )
    ]


@given(st.integers(0, 10**6), st.sampled_from(["protein", "dna"]), st.floats(0.85, 1), st.integers(40, 200))
def test_scores_and_identities_match_biopython(seed, alphabet, identity, length):
    letters = PROTEIN if alphabet == "protein" else DNA
    (target,) = random_sequences(letters, [length], seed)
    query = relative(target[:20] + target[20 + seed % 3 :], identity, letters, seed)
    reference = PairwiseAligner(scoring="blastp" if alphabet == "protein" else "blastn", mode="local")
    best = reference.align(target, query)[0]

    aligner = Aligner(Pieces.of(corpus([target], alphabet), [0]))
    assert [hit.score for hit in aligner.candidates(query.encode(), np.array([0]))] == [best.score]
    # Equally good alignments differ a little.
    covers = np.ptp(best.coordinates[1]) >= 0.6 * len(query)
    expected = pytest.approx(best.counts().identities / best.length, abs=0.06)
    assert not covers or aligner.trace(query.encode(), 0)[0] == expected


@pytest.mark.parametrize(("identity", "letters"), [(0.45, PROTEIN), (0.88, DNA)], ids=["protein", "dna"])
def test_families_stay_together_and_strangers_apart(identity, letters):
    table = bioseqlm.split(families(identity, letters))
    assert table["cluster"].tolist() == np.repeat(np.arange(1, 21), 3).tolist()
    assert (table.groupby("cluster")["split"].nunique() == 1).all()
    assert table["split"].value_counts().to_dict() == {"train": 48, "valid": 6, "test": 6}
    assert bioseqlm.split(families(identity, letters), identity=identity + 0.1)["cluster"].nunique() == 60


def test_the_seed_decides():
    first, again, other = (bioseqlm.split(families(0.5), seed=seed)["split"] for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_other_strands_fragments_and_overlaps_are_relatives_but_a_shared_motif_is_not():
    genome, *others = random_sequences(DNA, [9000, 300, 300, 300])
    related = [
        genome,
        reverse_complement(genome[5000:5300]),
        genome[1700:1900],
        genome[-200:] + others[0][:100],
    ]
    sequences = [*related, others[1] + genome[:60], others[2], "N" * 50, "N" * 60, "A"]
    assert homology.clusters(corpus(sequences, "dna"), 0.8).tolist() == [0, 0, 0, 0, 1, 2, 3, 4, 5]


def test_short_peptides_that_differ_in_one_residue_are_relatives():
    assert homology.clusters(corpus(["SIINFEKLW", "GILGFVFTL", "SIINFEKVW"]), 0.3).tolist() == [0, 1, 0]


@pytest.mark.parametrize("with_mmseqs", [False, True])
def test_a_large_set_is_searched_by_words_or_by_mmseqs(monkeypatch, caplog, with_mmseqs):
    if with_mmseqs and not mmseqs.is_installed():
        pytest.skip("MMseqs2 is not installed")
    monkeypatch.setattr(mmseqs, "is_installed", lambda: with_mmseqs)
    monkeypatch.setattr(homology, "_CELLS_IF_NEEDED", 0)
    assert homology.clusters(corpus(families(0.7)), 0.3).tolist() == np.repeat(np.arange(20), 3).tolist()
    assert ("may be missed" in caplog.text) != with_mmseqs


def test_one_family_is_split_at_a_higher_identity_unless_one_was_asked_for(caplog):
    (founder,) = random_sequences(PROTEIN, [200])
    family = [relative(founder[: 150 + seed], 0.7, seed=seed) for seed in range(30)]
    assert set(bioseqlm.split(family)["split"]) == {"train", "valid", "test"}
    assert "Trying a higher identity" in caplog.text
    with pytest.raises(BioseqlmError, match=r"1 cluster, .* Raise --identity"):
        bioseqlm.split(family, identity=0.3)


def test_single_mutants_are_split_by_position(caplog):
    places = [
        [],
        *([place] for place in range(40) for _ in range(5)),
        *([place, place + 7] for place in range(10)),
    ]
    variants = [mutated(WILD_TYPE, some, step=1 + row % 5) for row, some in enumerate(places)]
    table = bioseqlm.split([*variants, WILD_TYPE[:-2]])
    assert "by mutated position" in caplog.text
    seen = {
        place for some, name in zip(places, table["split"], strict=False) if name != "test" for place in some
    }
    tested = [some for some, name in zip(places, table["split"], strict=False) if name == "test"]
    assert len(tested) >= 20
    assert all(set(some) - seen for some in tested)
    assert table["split"].iloc[[0, -1]].tolist() == ["train", "train"]


@pytest.mark.parametrize(
    ("counts", "message", "tested"),
    [([1] * 30 + [2] * 50 + [3] * 20, "with 3 or more", 20), ([1] * 10 + [3] * 90, "on both sides", 10)],
)
def test_combinations_are_split_by_their_number_of_mutations(caplog, counts, message, tested):
    rng = np.random.default_rng(0)
    variants = [
        mutated(WILD_TYPE, rng.permutation(40)[:n], step=1 + row % 19) for row, n in enumerate(counts)
    ]
    splits = bioseqlm.split(variants)["split"]
    assert message in caplog.text
    assert np.array(counts)[splits == "test"].tolist() == [3] * tested
    assert set(splits) == {"train", "valid", "test"}


def test_gb1_is_tested_on_the_variants_furthest_from_its_consensus(data):
    table = pd.read_csv(data / "protein_gb1" / "data.csv.gz", keep_default_na=False)
    sites = pd.DataFrame(map(list, table["id"]))
    is_furthest = (sites != sites.mode().iloc[0]).all(axis=1)
    assert (bioseqlm.split(table["sequence"])["split"] == "test").equals(is_furthest)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4))
def test_each_class_trains_and_is_dealt_in_proportion(sizes):
    classes = np.repeat(np.arange(len(sizes) + 1), [*sizes, 40])
    sequences = corpus(random_sequences(PROTEIN, [12] * len(classes)))
    splits = draw_split(sequences, classes, 1, "table", np.random.default_rng(0)).splits
    for number in np.unique(classes):
        own = splits[classes == number]
        assert 0 in own
        assert np.abs(np.bincount(own, minlength=3) - np.array([0.8, 0.1, 0.1]) * len(own)).max() < 3


@pytest.mark.parametrize(("own_split", "found"), [(False, 0), (True, 20)])
def test_finetune_splits_by_homology_or_audits_the_users_split(tmp_path, own_split, found):
    table = pd.DataFrame({"sequence": families(0.5), "label": np.arange(60) / 7})
    if own_split:
        table["split"] = ["train", "valid", "test"] * 20
    table.to_csv(tmp_path / "table.csv")
    split = bioseqlm.finetune(tiny_model(), tmp_path / "table.csv", tmp_path / "out", method="probe")["split"]
    assert split["origin"] == ("table" if own_split else "by homology at 30% identity")
    relatives = split["scored_sequences_with_relatives_in_train"]
    assert relatives == {"identity": 0.3, "checked": split["test"], "found": found}


def test_validation_rows_are_as_new_as_the_users_test_rows():
    sequences = corpus([*families(0.5), *random_sequences(PROTEIN, [200] * 5, seed=99)])
    split = complete_split(sequences, ["train"] * 60 + ["test"] * 5, None, "table", SplitOptions(0))
    assert split.origin.endswith("by homology")
    assert not homology.have_relatives(
        sequences.select(split.valid), sequences.select(split.train), 0.3
    ).any()


def test_ids_stay_text(tmp_path):
    sequences = random_sequences(PROTEIN, [30] * 10)
    (tmp_path / "in.fasta").write_text("".join(f">=A{row}\n{text}\n" for row, text in enumerate(sequences)))
    assert bioseqlm.split(tmp_path / "in.fasta", tmp_path / "out.csv")["id"][0] == "=A0"
    assert pd.read_csv(tmp_path / "out.csv")["id"][0] == "'=A0"


@pytest.mark.parametrize(
    ("count", "identity", "message"),
    [(9, None, "9 distinct sequences"), (10, 30, "such as 0.3"), (40, None, "takes up to 1,000")],
)
def test_what_cannot_be_split_is_refused(monkeypatch, count, identity, message):
    monkeypatch.setattr(homology, "MOST_RESIDUES", 1000)
    with pytest.raises(BioseqlmError, match=message):
        bioseqlm.split(random_sequences(PROTEIN, [30] * count), identity=identity)
