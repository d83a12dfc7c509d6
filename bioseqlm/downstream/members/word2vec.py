"""Static vectors for k-mers, learned by skip-gram with negative sampling, as in ProtVec."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bioseqlm.downstream.members.kmers import kmer_indices, letter_codes, longest_word
from bioseqlm.downstream.members.member import Rows
from bioseqlm.inference.runtime import Runtime
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.tokenizer import Tokenizer
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.fitting import fit
from bioseqlm.training.objectives import Example, random_crops

_MOST_WORDS = 8000  # of 3 amino acids or 6 bases
_WIDTH = 64
_REACH = 5  # words to each side that count as context; they never overlap the word itself
_NEGATIVES = 5  # for each true pair
_SHARED_NEGATIVES = 32  # words of the batch that stand in for them, so that one product scores all
_NEIGHBOURS = 2  # words to each side of a residue's own


@dataclass(frozen=True)
class WordVectors:
    """Per sequence, the mean of its words' vectors. Per residue, the vectors of the words around it."""

    per_residue: bool
    source: np.ndarray  # [words + 1, width]; the last stands for no word, and is zero

    def __call__(self, corpus: Corpus) -> Rows:
        codes, letters, k = _spelling(corpus.tokenizer)
        rows = []
        for tokens in corpus:
            words = kmer_indices(codes[tokens], letters, k)
            if not self.per_residue:
                rows.append(self.source[words].mean(0, keepdims=True))
                continue
            padded = np.pad(words, k * (_NEIGHBOURS + 1), constant_values=-1)
            places = np.arange(len(words))[:, None] + k * np.arange(1, 2 * _NEIGHBOURS + 2) - k // 2
            rows.append(self.source[padded[places]].reshape(len(words), -1))
        return rows


def vectors_shape(tokenizer: Tokenizer) -> tuple[int, int]:
    _, letters, k = _spelling(tokenizer)
    return letters**k + 1, _WIDTH


def train_vectors(corpus: Corpus, seconds: float, seed: int) -> np.ndarray:
    shape = vectors_shape(corpus.tokenizer)
    start = torch.empty(shape).uniform_(-0.1, 0.1, generator=torch.Generator().manual_seed(seed))
    tables = nn.ParameterDict({"words": start, "contexts": torch.zeros(shape)})
    config = TrainingConfig(batch_tokens=4096, learning_rate=0.02, max_epochs=5, max_minutes=seconds / 60)
    fit(tables, _SkipGram(corpus), config, Runtime(torch.device("cpu"), "fp32"), seed)
    vectors = tables["words"].detach().numpy()
    vectors[-1] = 0
    return vectors


def _spelling(tokenizer: Tokenizer) -> tuple[np.ndarray, int, int]:
    codes, letters = letter_codes(tokenizer)
    return codes, letters, longest_word(letters, _MOST_WORDS)


class _Pairs(NamedTuple):
    words: Tensor
    contexts: Tensor
    tokens: int


@dataclass
class _SkipGram:
    corpus: Corpus

    def examples(self, rng: np.random.Generator) -> np.ndarray:
        return random_crops(self.corpus.lengths, 512, rng)

    def batch(self, examples: Sequence[Example]) -> _Pairs:
        codes, letters, k = _spelling(self.corpus.tokenizer)
        pairs = []
        for index, start, stop, rng in examples:
            words = kmer_indices(codes[self.corpus[index][start:stop]], letters, k)
            steps = rng.integers(1, _REACH + 1, len(words)) * rng.choice([-k, k], len(words))
            contexts = np.pad(words, k * _REACH, constant_values=letters**k)
            pairs.append(np.stack([words, contexts[np.arange(len(words)) + steps + k * _REACH]], axis=1))
        drawn = examples[0].rng.permutation(np.concatenate(pairs))
        whole = torch.from_numpy(drawn[(drawn < letters**k).all(1)])
        return _Pairs(whole[:, 0], whole[:, 1], len(drawn))

    def loss(self, tables: nn.ParameterDict, batch: _Pairs) -> tuple[Tensor, int]:
        words = functional.embedding(batch.words, tables["words"])
        contexts = functional.embedding(batch.contexts, tables["contexts"])
        together = functional.logsigmoid((words * contexts).sum(1))
        apart = functional.logsigmoid(-words @ contexts[:_SHARED_NEGATIVES].T).mean(1)
        return -(together + _NEGATIVES * apart).sum(), len(words)
