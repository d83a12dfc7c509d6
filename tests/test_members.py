import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import DNA, PROTEIN, jiggled, pack, random_sequences, tiny_model

from bioseqlm.downstream import designs, views
from bioseqlm.downstream.members import array_cache
from bioseqlm.downstream.members.files import MemberFiles
from bioseqlm.downstream.members.heads import Head, HeadConfig
from bioseqlm.downstream.members.homologue import Homologue, TrainingSet
from bioseqlm.downstream.members.kmers import Kmers, OneHot
from bioseqlm.downstream.members.member import Member
from bioseqlm.downstream.members.word2vec import WordVectors, train_vectors, vectors_shape
from bioseqlm.downstream.scales import Scale
from bioseqlm.downstream.tasks import Labelled, Task
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.nn.lora import adapter_of, merged, with_adapter
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.nearest import NearestSearch
from bioseqlm.sequences.tokenizer import Tokenizer


def corpus_of(sequences, alphabet="protein"):
    tokenizer = Tokenizer.for_alphabet(alphabet)
    return Corpus.of(map(tokenizer.encode, sequences), tokenizer)


def number_task(**options):
    return Task(targets=("y",), scales=(Scale((0, 1), (0, 1)),), **options)


@pytest.mark.parametrize("design", [designs.CNN, designs.RNN, designs.ATTENTION])
def test_a_heads_outputs_do_not_depend_on_batch_mates(design):
    head = jiggled(Head.new(design.head, 5, np.zeros((2, 3)), seed=0), 0.1)
    rows = [np.random.default_rng(n).normal(size=(n, 5)) for n in (7, 1, 30, 7)]
    together = head.outputs(rows)
    assert together.std(0).min() > 1e-3
    assert_allclose(together, np.concatenate([head.outputs([one]) for one in rows]), atol=1e-4)


def test_an_adapter_starts_as_the_model_trains_alone_and_merges_exactly():
    model = tiny_model()
    batch, before = pack(model, ["MKTAYIAK", "GSH"]), model.fingerprint()
    adapted = with_adapter(model, 2, "stack")
    torch.testing.assert_close(adapted(batch), model(batch))
    trained = [weight for weight in adapted.parameters() if weight.requires_grad]
    assert len(trained) == len(adapter_of(adapted)) == 2 * 4 * model.config.layers
    adapted(batch).square().mean().backward()
    torch.optim.SGD(trained, lr=10).step()
    assert (adapted(batch) - model(batch)).abs().max() > 0.01
    torch.testing.assert_close(merged(model, adapter_of(adapted))(batch), adapted(batch))
    assert model.fingerprint() == before
    assert all(weight.requires_grad for weight in model.parameters())


@given(st.lists(st.integers(1, 70), min_size=1, max_size=4), st.booleans(), st.booleans())
def test_views_account_for_every_row(monkeypatch, lengths, per_residue, both_strands):
    monkeypatch.setattr(views, "LONGEST_VIEW", 16)
    corpus = corpus_of(random_sequences(DNA, lengths), "dna")
    targets = np.arange(sum(lengths) if per_residue else len(lengths), dtype=float)[:, None]
    cut = views.Views(corpus, number_task(per_residue=per_residue, both_strands=both_strands))
    viewed = cut.labelled(Labelled(corpus, targets, per_residue))
    assert viewed.corpus.lengths.max() <= 16
    assert_allclose(np.concatenate(list(cut.joined(map(viewed.targets_of, range(len(viewed)))))), targets)


def test_labels_follow_the_alignment_with_the_nearest_homologue():
    relative, other, stranger = random_sequences(PROTEIN, [80, 90, 85])
    training = Labelled(corpus_of([other, relative]), np.arange(1.0, 171)[:, None], per_residue=True)
    member = Member(Homologue(TrainingSet(number_task(per_residue=True), training)), None)
    outputs = member.outputs(corpus_of([f"{relative[5:40]}PPP{relative[40:]}", stranger]))[:, 0, 0]
    assert_array_equal(outputs, [*range(96, 131), 0, 0, 0, *range(131, 171), *[0] * 85])


def test_the_nearest_sequence_is_found_on_either_strand_and_in_a_library():
    targets = random_sequences(DNA, [100, 2500, 120])
    corpus = corpus_of(targets, "dna")
    queries = [corpus.tokenizer.decode(corpus.tokenizer.reverse_complement(corpus[2])), targets[1][1500:1700]]
    backward, fragment = NearestSearch(corpus)(corpus_of(queries, "dna"))
    assert (backward.identity, backward.target, len(backward.pairs)) == (1, 2, 0)
    assert (fragment.identity, fragment.target, fragment.pairs[0].tolist()) == (1, 1, [0, 1500])
    (wild,) = random_sequences(PROTEIN[1:], [50])
    library = corpus_of([f"{wild[:n]}A{wild[n + 1 :]}" for n in range(50)])
    (match,) = NearestSearch(library)(corpus_of([f"{wild[:7]}AAA{wild[10:]}"]))
    assert (match.identity, match.target) == (0.96, 7)


def test_words_from_the_same_company_get_like_vectors():
    vectors = train_vectors(
        corpus_of(random_sequences("AKL", [300] * 60) + random_sequences("DEG", [300] * 60)), 600, 0
    )
    rows = np.concatenate(WordVectors(False, vectors)(corpus_of(["AKL", "LLA", "DEG", "GGE"])))
    similarity = np.corrcoef(rows)
    assert min(similarity[0, 1], similarity[2, 3]) > 0.8 > 0.6 > similarity[:2, 2:].max()


@pytest.mark.parametrize("per_residue", [False, True])
def test_each_baseline_is_the_same_after_saving(tmp_path, per_residue):
    corpus = corpus_of(random_sequences(PROTEIN, [40, 2, 50]))
    data = Labelled(corpus, np.arange(92.0 if per_residue else 3.0)[:, None], per_residue)
    files = MemberFiles(
        TrainingSet(number_task(per_residue=per_residue), data), choose_runtime("cpu", "auto"), None
    )
    vectors = np.random.default_rng(0).random(vectors_shape(corpus.tokenizer), np.float32)
    members = [Member(Homologue(files.training), None)]
    for features in (
        Kmers(per_residue),
        WordVectors(per_residue, vectors),
        OneHot(() if per_residue else (1, 45)),
    ):
        inputs = features(corpus)[0].shape[1]
        members.append(Member(features, jiggled(Head.new(HeadConfig(width=4), inputs, np.zeros((1, 1)), 0))))
    for number, member in enumerate(members):
        files.save(member, tmp_path / str(number))
        outputs = files.load(tmp_path / str(number)).outputs(corpus)
        assert outputs.shape == (len(data.targets), 1, 1)
        assert_array_equal(outputs, member.outputs(corpus))


def test_the_cache_drops_the_oldest_and_survives_damage_and_a_closed_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("BIOSEQLM_CACHE", str(tmp_path))
    monkeypatch.setattr(array_cache, "_MOST_BYTES", 20_000)
    cache = array_cache.ArrayCache()
    for key in range(3):
        cache.get(key, lambda key=key: np.full(1000, key))
        for path in tmp_path.rglob("*.npy"):
            os.utime(path, (0, path.stat().st_mtime - 10))
    assert [cache.get(key, lambda: np.full(1000, -1))[0] for key in (2, 1, 0)] == [2, 1, -1]
    for path in tmp_path.rglob("*.npy"):
        os.truncate(path, 500)
    assert cache.get(0, lambda: np.full(1000, 7))[-1] == 7
    monkeypatch.setenv("BIOSEQLM_CACHE", os.devnull)
    assert array_cache.ArrayCache().get(0, lambda: np.ones(3)).tolist() == [1, 1, 1]
    assert "cannot be cached" in caplog.text
