import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import PROTEIN, random_sequences, tiny_model, write_fasta

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.inference.shards import Shard


@given(st.lists(st.integers(1, 500), min_size=1, max_size=30), st.integers(1, 12))
def test_shards_cover_the_input_in_order_and_evenly(lengths, total):
    parts = [Shard(number, total).rows(np.cumsum([0, *lengths])) for number in range(1, total + 1)]
    assert [index for part in parts for index in range(len(lengths))[part]] == list(range(len(lengths)))
    assert all(abs(sum(lengths[part]) - sum(lengths) / total) <= max(lengths) + 1 for part in parts)


@pytest.mark.parametrize("pool", ["none", "mean"])
@pytest.mark.parametrize(
    "numbers", [range(1, 3), range(3), range(1, 10)], ids=["from 1", "from 0", "some empty"]
)
def test_shards_read_as_the_whole(tmp_path, pool, numbers):
    model, sequences = tiny_model(), random_sequences(PROTEIN, [40, 3, 90, 7]) * 2
    fasta, output = write_fasta(tmp_path / "in.fasta", sequences), tmp_path / "new" / "out[1].h5"
    for number in numbers:
        written = bioseqlm.embed_file(model, fasta, output, pool=pool, shard=f"{number}/{len(numbers)}")
    assert written.name == f"out[1].shard-{numbers[-1]}-of-{len(numbers)}.h5"
    with bioseqlm.open_embeddings(output) as stored:
        assert stored.ids == [f"s{index}" for index in range(8)]
        assert stored.lengths.tolist() == list(map(len, sequences))
        for name, expected in zip(stored.ids, bioseqlm.embed(model, sequences, pool=pool), strict=True):
            assert_allclose(stored[name], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (None, "lacks the shards '2/2'"),
        ({"shard": "2/3"}, r"runs in \[2, 3\] parts"),
        ({"shard": "2/2", "layers": 1}, "differs in layers"),
        ({"shard": "2/2", "model": tiny_model(architecture="decoder", layers=3)}, "model_fingerprint"),
    ],
)
def test_an_incomplete_or_mixed_set_is_refused(proteins, tmp_path, second, message):
    job = {"model": tiny_model(), "file": proteins, "output": tmp_path / "out.h5"}
    bioseqlm.embed_file(**job, shard="1/2")
    if second:
        bioseqlm.embed_file(**job | second)
    with pytest.raises(BioseqlmError, match=message):
        bioseqlm.open_embeddings(tmp_path / "out.h5")


def test_an_older_whole_file_may_not_hide_new_shards(proteins, tmp_path):
    bioseqlm.embed_file(tiny_model(), proteins, tmp_path / "out.h5")
    with pytest.raises(BioseqlmError, match="would hide its shards"):
        bioseqlm.embed_file(tiny_model(), proteins, tmp_path / "out.h5", shard="1/2", force=True)


@pytest.mark.parametrize("text", ["3/2", "0/0", "-1/2", "2", "/4", "1/1001"])
def test_a_shard_that_cannot_be_is_refused(text):
    with pytest.raises(BioseqlmError, match="Write I/N"):
        Shard.parse(text)
