"""What can be had without a language model."""

from bioseqlm.downstream.designs import CNN, MLP, RNN
from bioseqlm.downstream.head_fitting import Examples, fit_linear, fit_network
from bioseqlm.downstream.members.homologue import Homologue
from bioseqlm.downstream.members.kmers import Kmers, OneHot
from bioseqlm.downstream.members.member import Member
from bioseqlm.downstream.members.word2vec import WordVectors, train_vectors
from bioseqlm.downstream.workbench import Fitted, Workbench

_MOST_ONE_HOT_INPUTS = 40_000


def suits_one_hot(bench: Workbench) -> bool:
    return 0 < len(bench.sites) * len(bench.train.corpus.tokenizer.standard_ids) <= _MOST_ONE_HOT_INPUTS


def kmers(bench: Workbench, seconds: float) -> Fitted:
    return fit_linear(
        bench, Examples.for_linear(Kmers(bench.task.per_residue), bench), seconds, with_curve=True
    )


def one_hot(bench: Workbench, seconds: float) -> Fitted:
    return fit_linear(bench, Examples.for_linear(OneHot(bench.sites), bench), seconds)


def homologue(bench: Workbench, seconds: float) -> Fitted:
    member = Member(Homologue(bench.training), None)
    return Fitted(member, member.outputs(bench.valid.corpus), {})


def one_hot_mlp(bench: Workbench, seconds: float) -> Fitted:
    return fit_network(bench, Examples.of(OneHot(bench.sites), bench), MLP, seconds)


def word2vec(bench: Workbench, seconds: float) -> Fitted:
    vectors = train_vectors(bench.train.corpus, seconds / 2, bench.seed)
    return fit_linear(
        bench, Examples.for_linear(WordVectors(bench.task.per_residue, vectors), bench), seconds / 2
    )


def cnn(bench: Workbench, seconds: float) -> Fitted:
    return fit_network(bench, Examples.of(OneHot(), bench), CNN, seconds)


def rnn(bench: Workbench, seconds: float) -> Fitted:
    return fit_network(bench, Examples.of(OneHot(), bench), RNN, seconds)
