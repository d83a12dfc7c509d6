from collections import Counter

import numpy as np
import pytest
from support import DNA, random_sequences

from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.ngram import CrossFitted, NGram
from bioseqlm.sequences.tokenizer import Tokenizer

TOKENIZER = Tokenizer.for_alphabet("dna")


def markov_chain(length, seed):
    """Each base is, four times in five, the sum of the two before it."""
    rng, bases = np.random.default_rng(seed), [0, 1]
    for draw, other in zip(rng.random(length), rng.integers(4, size=length), strict=True):
        bases.append((bases[-1] + bases[-2]) % 4 if draw < 0.8 else other)
    return np.array(bases, np.uint8)


def loss(ngram, tokens, residues=None, two_sided=False):
    residues = np.arange(len(tokens)) if residues is None else np.array(residues)
    return ngram.loss(Corpus.of([tokens], TOKENIZER), 0, residues, two_sided)


@pytest.fixture(scope="module")
def ngram():
    return NGram.fit(TOKENIZER, [markov_chain(30_000, 0)], [markov_chain(10_000, 1)])


def test_the_order_and_the_entropy_of_a_markov_chain_are_found(ngram):
    assert ngram.order == 2
    entropy = -0.85 * np.log(0.85) - 0.15 * np.log(0.05)
    assert loss(ngram, markov_chain(30_000, 2)) / 30_000 == pytest.approx(entropy, abs=0.02)


def test_the_table_holds_the_counted_frequencies(ngram):
    text = TOKENIZER.decode(markov_chain(30_000, 0))
    words = Counter(text[start : start + 3] for start in range(len(text) - 2))
    assert np.exp(ngram.table[1, 2, 3]) == pytest.approx(
        words["CGT"] / sum(words[f"CG{b}"] for b in DNA), abs=0.01
    )
    np.testing.assert_allclose(np.exp(ngram.table).sum(-1), 1, atol=1e-5)


@pytest.mark.parametrize("place", [0, 1, 5, 10, 11])
def test_a_two_sided_loss_is_the_conditional_of_the_whole_sequences_probability(ngram, place):
    tokens = markov_chain(10, 3)
    totals = []
    for symbol in (*range(4), TOKENIZER.vocabulary.index("R")):
        changed = tokens.copy()
        changed[place] = symbol
        totals.append(
            -loss(ngram, changed) + (np.log(10) if symbol > 3 else 0)
        )  # R is one of ten rare letters
    expected = np.logaddexp.reduce(totals) - totals[tokens[place]]
    assert loss(ngram, tokens, [place], two_sided=True) == pytest.approx(expected, abs=1e-5)


def test_cross_fitting_learns_nothing_from_random_letters():
    corpus = Corpus.of(map(TOKENIZER.encode, random_sequences(DNA, [20_000])), TOKENIZER)
    assert CrossFitted.of(corpus).loss(corpus, 0, np.arange(20_000), False) / 20_000 > np.log(4) - 0.002
