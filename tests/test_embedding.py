import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import PROTEIN, names_in, pack, random_sequences, run_python, tiny_model, write_fasta

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.inference.runner import Runner
from bioseqlm.sequences.windows import windows

SEQUENCES = random_sequences(PROTEIN, [1, 32, 33, 1500, 9])


def slow_embedding(model, sequence, layer=2):
    """One window at a time, through the trainable modules."""
    parts = []
    for cut in windows(len(sequence), model.config.context, model.causal):
        (states,) = model.hidden_states(pack(model, [sequence[cut.start : cut.stop]]), [layer])
        parts.append(states[1:-1][cut.kept()].detach().numpy())
    return np.concatenate(parts)


@pytest.mark.parametrize("architecture", ["encoder", "decoder"])
def test_row_i_is_residue_i_at_any_length(architecture):
    model = tiny_model(architecture=architecture)
    for sequence, rows in zip(SEQUENCES, bioseqlm.embed(model, SEQUENCES, layers=[0, -1]), strict=True):
        assert_array_equal(rows[:, 0], model.embedding.detach().numpy()[model.tokenizer.encode(sequence)])
        assert_allclose(rows[:, 1], slow_embedding(model, sequence), atol=1e-5)


def test_a_decoders_rows_ignore_later_residues_across_windows():
    model, sequence = tiny_model(architecture="decoder"), SEQUENCES[3]
    short, long = bioseqlm.embed(model, [sequence[:70], sequence[:200]])
    assert_allclose(short, long[:70], atol=1e-5)


@pytest.mark.parametrize("pool", ["mean", "max"])
def test_pooling_covers_the_residues_and_nothing_else(pool):
    model = tiny_model()
    expected = [getattr(slow_embedding(model, sequence, 1), pool)(0) for sequence in SEQUENCES]
    assert_allclose(bioseqlm.embed(model, SEQUENCES, pool=pool, layers=1), expected, atol=1e-5)


def test_identical_sequences_are_computed_once(monkeypatch):
    computed, pieces = [], Runner.pieces

    def recording(self, corpus, indices, bar):
        computed.extend(indices)
        return pieces(self, corpus, indices, bar)

    monkeypatch.setattr(Runner, "pieces", recording)
    rows = bioseqlm.embed(tiny_model(), ["MKTAY", "GSH", "mkt-ay", "GSH"])
    assert computed == [0, 1]
    assert_array_equal(np.concatenate(rows[2:]), np.concatenate(rows[:2]))


def test_the_callers_model_is_left_as_it_was():
    model = tiny_model().train()
    before = model.fingerprint()
    bioseqlm.embed(model, ["MKT"], precision="bf16")
    assert model.training
    assert model.fingerprint() == before
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_a_callers_autocast_changes_nothing():
    model = tiny_model()
    with torch.autocast("cpu", torch.bfloat16):
        inside = bioseqlm.embed(model, ["MKTAYIAK"])
    assert_array_equal(inside, bioseqlm.embed(model, ["MKTAYIAK"]))


def test_no_sequences_give_no_rows():
    assert bioseqlm.embed(tiny_model(), []) == []
    assert bioseqlm.embed(tiny_model(), [], pool="mean").shape == (0, 32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": 3}, "from 0 .the input. to 2"),
        ({"layers": []}, "Cannot embed layers"),
        ({"pool": "maen"}, "Did you mean 'mean'"),
        ({"precision": "fp16"}, "Unknown precision"),
        ({"device": "cuda:99"}, "no device"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(BioseqlmError, match=message):
        bioseqlm.embed(tiny_model(), ["MKT"], **options)


@pytest.mark.parametrize(
    "options", [{}, {"pool": "mean"}, {"layers": [2, 0]}, {"pool": "max", "layers": [1, 2]}]
)
def test_the_file_holds_what_embed_returns(tmp_path, options):
    model, sequences = tiny_model(), [*SEQUENCES, SEQUENCES[3]]
    bioseqlm.embed_file(model, write_fasta(tmp_path / "in.fasta", sequences), tmp_path / "out.h5", **options)
    with bioseqlm.open_embeddings(tmp_path / "out.h5") as stored:
        assert stored.ids == [f"s{index}" for index in range(6)]
        assert stored.descriptions[1] == "about 1"
        assert stored.lengths.tolist() == list(map(len, sequences))
        assert stored.provenance["precision"] == "fp32"
        assert stored.provenance["model_fingerprint"] == model.fingerprint()
        for rows, expected in zip(stored, bioseqlm.embed(model, sequences, **options), strict=True):
            assert_array_equal(rows, expected)
        assert_array_equal(stored["s4"], stored[-2])


def test_a_repeated_id_names_its_rows(tmp_path):
    (tmp_path / "in.fasta").write_text(">a/b\nMKT\n>c\nGS\n>a/b\nW\n")
    bioseqlm.embed_file(tiny_model(), tmp_path / "in.fasta", tmp_path / "out.h5")
    with bioseqlm.open_embeddings(tmp_path / "out.h5") as stored:
        assert [len(rows) for rows in stored] == [3, 2, 1]
        assert "c" in stored
        with pytest.raises(BioseqlmError, match=r"rows \[0, 2\]"):
            stored["a/b"]
        with pytest.raises(KeyError):
            stored["absent"]


def test_the_file_opens_without_torch(proteins, tmp_path):
    bioseqlm.embed_file(tiny_model(), proteins, tmp_path / "out.h5")
    code = (
        "import sys, bioseqlm; print(bioseqlm.open_embeddings(sys.argv[1])[1].shape, 'torch' in sys.modules)"
    )
    assert run_python(code, tmp_path / "out.h5") == "(45, 32) False"


def test_a_mistake_in_the_last_record_stops_all_before_any_computing(tmp_path, monkeypatch):
    monkeypatch.setattr(Runner, "states", lambda *_: pytest.fail("computed"))
    with pytest.raises(BioseqlmError, match="record 6"):
        bioseqlm.embed_file(
            tiny_model(), write_fasta(tmp_path / "in.fasta", [*SEQUENCES, "MK%"]), tmp_path / "out.h5"
        )
    assert names_in(tmp_path) == ["in.fasta"]


def test_an_interrupted_run_leaves_the_old_result(proteins, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "out.h5").write_text("old")
    monkeypatch.setattr(Runner, "states", interrupt)
    with pytest.raises(KeyboardInterrupt):
        bioseqlm.embed_file(tiny_model(), proteins, tmp_path / "out.h5", force=True)
    assert (tmp_path / "out.h5").read_text() == "old"
    assert names_in(tmp_path) == ["out.h5", "proteins.fasta"]


def test_foreign_and_truncated_files_are_refused(proteins, tmp_path):
    with h5py.File(tmp_path / "foreign.h5", "w") as file:
        file["P1"] = np.zeros(3)
    with pytest.raises(BioseqlmError, match="not a finished embedding file"):
        bioseqlm.open_embeddings(tmp_path / "foreign.h5")
    path = tmp_path / "out.h5"
    bioseqlm.embed_file(tiny_model(), proteins, path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(BioseqlmError, match="truncated"):
        bioseqlm.open_embeddings(path)
