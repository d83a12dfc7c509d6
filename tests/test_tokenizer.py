import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DNA, PROTEIN, random_sequences

from bioseqlm import BioseqlmError
from bioseqlm.sequences.alphabets import LETTERS, guess_alphabet
from bioseqlm.sequences.tokenizer import Tokenizer


@pytest.mark.parametrize("alphabet", LETTERS)
@given(data=st.data())
def test_every_letter_of_an_alphabet_round_trips_in_either_case(alphabet, data):
    letters, tokenizer = LETTERS[alphabet], Tokenizer.for_alphabet(alphabet)
    text = data.draw(st.text(letters.standard + letters.rare + letters.unknown))
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert tokenizer.decode(tokenizer.encode(text.lower())) == text


@given(st.text(st.characters(categories=["Lu", "Ll"])))
def test_any_letter_is_exactly_one_token(text):
    assert len(Tokenizer.for_alphabet("dna").encode(text)) == len(text)


@pytest.mark.parametrize(
    ("alphabet", "typed", "read"),
    [
        ("dna", "acgu", "ACGT"),
        ("rna", "ACGT", "ACGU"),
        ("dna", "ACEEGT", "ACNNGT"),
        ("protein", "  1 mkt ayi\t10\r\n", "MKTAYI"),
        ("protein", "MK-T..A*", "MKTA"),
        ("protein", "MK*TA*--", "MKXTA"),
        ("protein", "MK\u00a0T\u2013A\u200b", "MKTA"),
    ],
)
def test_sequences_as_typed(alphabet, typed, read):
    tokenizer = Tokenizer.for_alphabet(alphabet)
    assert tokenizer.decode(tokenizer.encode(typed)) == read


@pytest.mark.parametrize("typed", ["MK<mask>T", "MK(ph)T", "MKT>next", "MKT:GSH"])
def test_punctuation_is_refused(typed):
    with pytest.raises(BioseqlmError, match="neither a residue nor a gap"):
        Tokenizer.for_alphabet("protein").encode(typed)


@pytest.mark.parametrize(
    ("text", "alphabet"),
    [
        (*random_sequences(DNA, [100]), "dna"),
        (*random_sequences("ACGU", [100]), "rna"),
        (*random_sequences(PROTEIN, [40]), "protein"),
        ("N" * 1000 + "ACGT" * 10, "dna"),
        ("GATTACA", None),
    ],
)
def test_an_alphabet_is_guessed_only_when_sure(text, alphabet):
    assert guess_alphabet(np.bincount(list(text.encode()), minlength=256)) == alphabet
