import numpy as np
import pytest
from Bio import SeqIO
from Bio.Seq import reverse_complement, translate
from hypothesis import given
from hypothesis import strategies as st
from support import DNA, PROTEIN, jiggled, pack, random_sequences, tiny_model, write_fasta

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.downstream.pairs import Pairs
from bioseqlm.downstream.translation_scores import target_loss
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.inference.sampling import Sampling
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.novelty import are_copied, has_low_complexity
from bioseqlm.sequences.tokenizer import Tokenizer

every_position_kind = pytest.mark.parametrize(
    "positions", ["rotary", "learned", "sinusoidal", "distance-bias"]
)


def translator(target="dna", **changes):
    config = tiny_model(architecture="encoder-decoder", **changes).config
    tokenizers = Tokenizer.for_alphabet("protein"), Tokenizer.for_alphabet(target)
    return jiggled(LanguageModel.new(config, tokenizers[0], 0, tokenizers[1])).eval()


@every_position_kind
def test_cached_greedy_decoding_equals_rereading_everything(positions):
    model, text = tiny_model(architecture="decoder", positions=positions), "MK"
    while len(text) < 30:
        text += PROTEIN[model(pack(model, [text]))[len(text), :20].argmax()]
    (result,) = bioseqlm.generate(model, prompt="mk", temperature=0, min_length=30, max_length=30)
    assert result.sequence == text
    assert "unfinished" in result.flags


def test_the_likelihood_is_evaluates_even_past_the_context():
    model = tiny_model(architecture="decoder")
    for result in bioseqlm.generate(model, n=3, min_length=100, max_length=100, temperature=0.7, top_k=5):
        assert result.log_likelihood_per_token == pytest.approx(
            -bioseqlm.evaluate(model, [result.sequence])["loss"], abs=1e-5
        )


def test_a_finished_sequence_pays_for_its_end_and_not_for_its_prompt():
    model = tiny_model(architecture="decoder")
    finished = [
        result for result in bioseqlm.generate(model, n=10, prompt="MKT") if "unfinished" not in result.flags
    ]
    assert finished
    for result in finished:
        batch = pack(model, [result.sequence])
        expected = model(batch).log_softmax(-1)[:-1].gather(1, batch.tokens[1:, None])[3:].sum()
        assert result.log_likelihood == pytest.approx(expected.item(), abs=1e-4)


def test_the_seed_decides_and_the_number_of_sequences_does_not():
    model = tiny_model(architecture="decoder")
    few, many, other = (
        [r.sequence for r in bioseqlm.generate(model, n=n, seed=s)] for n, s in ((3, 0), (40, 0), (3, 1))
    )
    assert few == many[:3] != other
    assert len(set(many)) > 35


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(), [0.2, 0.5, 0, 0.3]),
        (Sampling(temperature=0.5), np.array([4, 25, 0, 9]) / 38),
        (Sampling(temperature=0), [0, 1, 0, 0]),
        (Sampling(top_k=2), [0, 5 / 8, 0, 3 / 8]),
        (Sampling(top_p=0.51), [0, 5 / 8, 0, 3 / 8]),
        (Sampling(top_p=0.49), [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_in_proportion(sampling, expected):
    rows = np.log(np.tile([0.1, 0.25, 0.5, 0.15], (1000, 1)))
    picked = sampling.pick(rows, np.array([True, True, False, True]), np.arange(1000) / 1000)
    np.testing.assert_allclose(np.bincount(picked, minlength=4) / 1000, expected, atol=2e-3)


def test_blanks_are_filled_and_the_rest_stays():
    model, prompt = tiny_model(), "MK_T??" + "A_" * 150
    for result in bioseqlm.generate(model, n=2, prompt=prompt):
        assert all(
            new == old or (old in "_?" and new in PROTEIN)
            for new, old in zip(result.sequence, prompt, strict=True)
        )
    batch = pack(model, ["MKAT"])
    batch.tokens[3] = model.tokenizer.mask_id
    value, index = model(batch)[3].log_softmax(0)[:20].max(0)
    (result,) = bioseqlm.generate(model, prompt="MK_T", temperature=0)
    assert (result.sequence, result.log_likelihood) == (
        f"MK{PROTEIN[index]}T",
        pytest.approx(value.item(), abs=1e-5),
    )


@pytest.mark.parametrize(("target", "ratio"), [("dna", 3), ("rna", 3), ("dna", 0)])
@given(data=st.data())
def test_even_an_untrained_translator_writes_dna_that_translates_back(target, ratio, data):
    proteins = data.draw(st.lists(st.text(PROTEIN + "XBZJ", min_size=1, max_size=10), min_size=1, max_size=2))
    model, temperature = translator(target, aligned_ratio=ratio, layers=1), data.draw(st.sampled_from([0, 1]))
    results = bioseqlm.generate(model, source=proteins, temperature=temperature)
    assert [translate(result.sequence) for result in results] == proteins
    assert all(len(result.sequence) % 3 == 0 and "unfinished" not in result.flags for result in results)


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("ratio", [1, 6, 8])
def test_other_ratios_than_three_are_not_taken_for_codons(ratio, temperature):
    results = bioseqlm.generate(translator(aligned_ratio=ratio), source=["MKU", "W"], temperature=temperature)
    assert [len(result.sequence) for result in results] == [3 * ratio, ratio]
    assert set("".join(result.sequence for result in results)) <= set(DNA)


@every_position_kind
@pytest.mark.parametrize("temperature", [0, 1])
def test_long_translations_have_the_likelihood_of_teacher_forcing(positions, temperature):
    model, proteins = (
        translator(aligned_ratio=3, positions=positions),
        random_sequences(PROTEIN, [100, 5, 33, 70]),
    )
    runner = Runner(model, choose_runtime("cpu", "fp32"))
    for protein, result in zip(
        proteins, bioseqlm.generate(model, source=proteins, temperature=temperature), strict=True
    ):
        assert translate(result.sequence) == protein
        sides = (model.tokenizer, protein), (model.target_tokenizer, result.sequence)
        pairs = Pairs(*(Corpus.of([tokenizer.encode(text)], tokenizer) for tokenizer, text in sides))
        assert result.log_likelihood_per_token == pytest.approx(-target_loss(runner, pairs), abs=1e-5)


@pytest.mark.parametrize(("alphabet", "letters"), [("protein", PROTEIN), ("dna", DNA)])
def test_low_complexity(alphabet, letters):
    tokenizer = Tokenizer.for_alphabet(alphabet)
    plain, unit = random_sequences(letters, [3000, 25])
    texts = {
        plain: False,
        plain[:40]: False,
        plain[:100] + unit * 8: True,
        letters[:2] * 4 + letters[0] * 6: True,
    }
    assert {text: has_low_complexity(tokenizer.encode(text), tokenizer) for text in texts} == texts


def test_copies_are_found_on_either_strand_and_through_a_few_changes():
    tokenizer, (genome, new) = Tokenizer.for_alphabet("dna"), random_sequences(DNA, [5000, 300])
    texts = {
        genome[100:400]: True,
        reverse_complement(genome[900:1000]): True,
        genome[:150] + "A" + genome[150:300]: True,
        genome[:60] + new: False,
        "ACGTAC": True,
        "ACGTAG": False,
    }
    known = Corpus.of(map(tokenizer.encode, [genome, "ACGTAC"]), tokenizer)
    assert are_copied(list(map(tokenizer.encode, texts)), known) == list(texts.values())


def test_the_file_carries_likelihoods_and_flags(tmp_path):
    model = tiny_model(architecture="decoder")
    first, second = bioseqlm.generate(model, n=2, min_length=32)
    training = write_fasta(tmp_path / "train.fasta", [first.sequence])
    bioseqlm.generate(model, tmp_path / "out.fasta", n=2, min_length=32, compare=training)
    records = list(SeqIO.parse(tmp_path / "out.fasta", "fasta"))
    assert [(record.id, record.seq) for record in records] == [(r.id, r.sequence) for r in (first, second)]
    assert f"log_likelihood={first.log_likelihood:.3f}" in records[0].description
    assert [record.description.split()[-1] for record in records] == [
        "flags=unfinished,copied",
        "flags=unfinished",
    ]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (tiny_model(), {}, "fills blanks"),
        (tiny_model(architecture="decoder"), {"prompt": "M_"}, "cannot fill blanks"),
        (tiny_model(architecture="decoder"), {"prompt": "MKT", "max_length": 3}, "Raise --max-length"),
        (tiny_model(architecture="decoder"), {"top_p": 0}, "top_p cannot be 0"),
        (tiny_model(architecture="decoder"), {"max_length": 10**12}, "Ask for fewer"),
        (tiny_model(architecture="encoder-decoder"), {"source": ["MKT"]}, "not learned to translate"),
        (translator(), {}, "give --source"),
        (translator(), {"source": ["MKU"]}, "no standard codon"),
        (translator("protein"), {"source": ["MKT" * 11]}, "translates up to 32"),
    ],
)
def test_a_request_that_does_not_suit_the_model_is_refused(model, options, message):
    with pytest.raises(BioseqlmError, match=message):
        bioseqlm.generate(model, **options)
