"""Embeddings as a step of a scikit-learn pipeline."""

from collections.abc import Hashable, Sequence
from threading import Lock
from typing import Any, Literal, Self

import numpy as np
from cachetools import LRUCache
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bioseqlm import options
from bioseqlm.errors import BioseqlmError, check_choice
from bioseqlm.inference.embedding import embedding_blocks, resolve_layers
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.models.loading import ModelSource, as_model
from bioseqlm.options import Alphabet, Precision
from bioseqlm.sequences.corpus import content_hash
from bioseqlm.sequences.reading import ReadingOptions, read_sequences

SequencePool = Literal["mean", "max"]

# A search clones its steps for each fold and setting, so what they have computed is kept outside them.
_recent: LRUCache[Hashable, np.ndarray] = LRUCache(2**28, lambda row: row.nbytes)
_recent_lock = Lock()


class Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A scikit-learn transformer from sequences to one row each. The arguments are as for `embed`.

    `X` is a list of strings, or one column of them. Several layers lie side by side in a row. `fit`
    learns nothing from the data, and the process remembers its last 256 MB of rows, so cross-validation
    embeds each sequence once.
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        pool: SequencePool = "mean",
        layers: int | Sequence[int] | None = None,
        precision: Precision = options.PRECISION,
        device: str = options.DEVICE,
        alphabet: Alphabet | None = None,
    ) -> None:
        self.model = model
        self.pool = pool
        self.layers = layers
        self.precision = precision
        self.device = device
        self.alphabet = alphabet

    def fit(self, X: Any, y: Any = None) -> Self:
        check_choice("pool", self.pool, SequencePool)
        self.model_ = as_model(self.model)
        self._n_features_out = len(resolve_layers(self.layers, self.model_)) * self.model_.config.width
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        model, runtime = self.model_, choose_runtime(self.device, self.precision)
        layers = resolve_layers(self.layers, model)
        corpus = read_sequences(_column(X), model.tokenizer, ReadingOptions(self.alphabet)).corpus
        setting = model.fingerprint(), model.config, runtime, self.pool, *layers
        keys = [(setting, content_hash(tokens)) for tokens in corpus]
        with _recent_lock:
            rows = {key: _recent[key] for key in keys if key in _recent}
        if missing := {key: index for index, key in enumerate(keys) if key not in rows}:
            indices = np.array(list(missing.values()))
            for index, _, block in embedding_blocks(
                Runner(model, runtime), corpus, indices, layers, self.pool
            ):
                with _recent_lock:
                    rows[keys[index]] = _recent[keys[index]] = block.ravel()
        return np.array([rows[key] for key in keys], np.float32).reshape(len(keys), self._n_features_out)


def _column(X: Any) -> list[str]:
    if isinstance(X, str) or getattr(X, "shape", ())[1:] not in ((), (1,)):
        raise BioseqlmError("Give a list of sequences, or the one column of a table that holds them.")
    return list(np.ravel(X) if hasattr(X, "shape") else X)
