import errno
import os
import shutil
from types import SimpleNamespace

import h5py
import pytest
from filelock import FileLock
from numpy.testing import assert_array_equal
from support import PROTEIN, names_in, random_sequences, tiny_model, write_fasta

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.inference import embedding, embedding_writer
from bioseqlm.inference.embedding_writer import RowFile

SEQUENCES = random_sequences(PROTEIN, [20, 300, 5, 45, 70, 31] * 2)
SEQUENCES += SEQUENCES[:2]


@pytest.fixture
def embed(tmp_path, monkeypatch):
    """Embeds into `name`, and counts its writes. Those past `writes` find the disk full."""
    monkeypatch.setitem(embedding._RESIDUES_IN_A_STAGE, "cpu", 50)
    monkeypatch.setattr(embedding_writer, "_SECONDS_BETWEEN_MARKS", 0)
    fasta, write = write_fasta(tmp_path / "in.fa", SEQUENCES), RowFile.__setitem__

    def embed(name, writes=10**6, model=None, file=fasta, **options):
        written = []

        def write_until_full(*arguments):
            if len(written) == writes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            written.append(write(*arguments))

        monkeypatch.setattr(RowFile, "__setitem__", write_until_full)
        bioseqlm.embed_file(model or tiny_model(), file, tmp_path / name, **options)
        return len(written)

    return embed


def rows(path):
    with h5py.File(path) as file:
        return file["embeddings"][:]


@pytest.mark.parametrize("pool", ["none", "mean"])
def test_a_run_that_is_cut_off_anywhere_carries_on_to_the_same_file(embed, tmp_path, pool):
    writes = embed("whole.h5", pool=pool, layers=[1, 2])
    for cut in (writes // 4, writes // 2, writes - 1):
        with pytest.raises(BioseqlmError, match=r"No space left.*repeat the command"):
            embed("out.h5", cut, pool=pool, layers=[1, 2])
        for path in ("out.h5", "out.h5.unfinished/embeddings.h5"):
            with pytest.raises(BioseqlmError, match="is unfinished"):
                bioseqlm.open_embeddings(tmp_path / path)
        assert embed("out.h5", pool=pool, layers=[1, 2]) < writes
        assert_array_equal(rows(tmp_path / "out.h5"), rows(tmp_path / "whole.h5"))
        assert names_in(tmp_path) == ["in.fa", "out.h5", "whole.h5"]
        (tmp_path / "out.h5").unlink()


def test_another_model_or_input_does_not_carry_on_unless_forced(embed, tmp_path):
    with pytest.raises(BioseqlmError, match="No space"):
        embed("out.h5", 20)
    (renamed := tmp_path / "renamed.fa").write_text((tmp_path / "in.fa").read_text().replace(">s1 ", ">x "))
    others = {
        "model": {"model": tiny_model(width=16)},
        "input": {"file": write_fasta(tmp_path / "other.fa", SEQUENCES[::-1])},
        "the input's ids": {"file": renamed},
        "pool": {"pool": "max"},
    }
    for difference, options in others.items():
        with pytest.raises(BioseqlmError, match=f"differs in: {difference}"):
            embed("out.h5", **options)
    embed("out.h5", pool="max", force=True)
    assert rows(tmp_path / "out.h5").shape == (len(SEQUENCES), 32)


def test_a_second_run_and_a_small_disk_harm_nothing(embed, tmp_path, monkeypatch):
    (tmp_path / "out.h5").write_text("mine")
    with FileLock(tmp_path / "out.h5.unfinished" / "lock"), pytest.raises(BioseqlmError, match="Another run"):
        embed("out.h5", force=True)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10_000))
    with pytest.raises(BioseqlmError, match=r"would take.*--pool mean"):
        embed("out.h5", force=True)
    assert (names_in(tmp_path), (tmp_path / "out.h5").read_text()) == (["in.fa", "out.h5"], "mine")


def test_a_file_that_lost_a_part_is_refused(embed, tmp_path):
    embed("out.h5")
    with h5py.File(tmp_path / "out.h5", "r+") as file:
        del file["lengths"]
    with pytest.raises(BioseqlmError, match=r"out\.h5 is damaged"):
        bioseqlm.open_embeddings(tmp_path / "out.h5")
