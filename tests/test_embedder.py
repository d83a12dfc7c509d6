import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from support import PROTEIN, jiggled, random_sequences, tiny_model

import bioseqlm
from bioseqlm import BioseqlmError, Embedder
from bioseqlm.downstream import embedder

SEQUENCES = random_sequences(PROTEIN, range(10, 70))


@pytest.mark.parametrize("pool", ["mean", "max"])
def test_it_gives_what_embed_gives_after_cloning_and_pickling(model_folder, pool):
    fitted = pickle.loads(pickle.dumps(clone(Embedder(model_folder, pool=pool, layers=[1, 2])).fit([])))
    fitted.transform(SEQUENCES[::7])
    expected = bioseqlm.embed(model_folder, SEQUENCES * 2, pool=pool, layers=[1, 2]).reshape(120, 64)
    assert_allclose(fitted.transform(SEQUENCES * 2), expected, atol=1e-5)


def test_a_grid_search_embeds_each_sequence_once_for_each_layer(monkeypatch):
    embedded, original = [], embedder.embedding_blocks

    def counting(runner, corpus, indices, *rest):
        embedded.extend(indices)
        return original(runner, corpus, indices, *rest)

    monkeypatch.setattr(embedder, "embedding_blocks", counting)
    embedder._recent.clear()
    grid = {"embedder__layers": [0, 2], "ridge__alpha": [1e-3, 100]}
    search = GridSearchCV(make_pipeline(Embedder(tiny_model()), Ridge()), grid, cv=3)
    search.fit(SEQUENCES, [text.count("K") / len(text) for text in SEQUENCES])
    assert search.best_params_ == {"embedder__layers": 0, "ridge__alpha": 1e-3}
    assert search.best_score_ > 0.99
    assert len(embedded) == 2 * len(SEQUENCES)


def test_changed_weights_are_not_answered_from_memory():
    model = tiny_model()
    fitted = Embedder(model).fit([])
    fitted.transform(SEQUENCES)
    assert_allclose(fitted.transform(SEQUENCES), bioseqlm.embed(model, SEQUENCES, pool="mean"), atol=1e-5)
    jiggled(model)
    assert_allclose(fitted.transform(SEQUENCES), bioseqlm.embed(model, SEQUENCES, pool="mean"), atol=1e-5)


@pytest.mark.parametrize("column", ["aa", ["aa"]])
def test_it_takes_a_tables_column_and_names_its_outputs(column):
    table = pd.DataFrame({"aa": SEQUENCES, "pH": 7.0}, index=np.arange(60)[::-1])
    steps = make_column_transformer((Embedder(tiny_model()), column), remainder="passthrough")
    result = steps.set_output(transform="pandas").fit_transform(table)
    assert (result.shape, result.columns[0]) == ((60, 33), "embedder__embedder0")
    assert result.index.equals(table.index)


def test_mistakes_are_refused():
    with pytest.raises(NotFittedError):
        Embedder(tiny_model()).transform(SEQUENCES)
    with pytest.raises(BioseqlmError, match="Unknown pool"):
        Embedder(tiny_model(), pool="none").fit(SEQUENCES)
    for wrong in ("MKT", pd.DataFrame({"a": ["MKT"], "b": ["MEL"]})):
        with pytest.raises(BioseqlmError, match="one column"):
            Embedder(tiny_model()).fit_transform(wrong)
