"""The recipes, their generated features and their blend, on tables that were made to need them."""

import numpy as np
import pandas as pd
import pytest

import xpnn
from xpnn.engines import compiling
from xpnn.engines.cpu.runtime import code_cache
from xpnn.estimators.tabular import preprocessing
from xpnn.nn.sequential import walk


def layers_of(model, kind):
    return [layer for _, layer in walk(model.network_.model, "") if isinstance(layer, kind)]


@pytest.fixture(scope="module")
def paired(quick):
    """A model of a target that depends on a pair of categories and on a ratio near 1; new rows; and their targets."""
    rng, n = np.random.default_rng(0), 5000
    shop, item, assets = rng.integers(60, size=n), rng.integers(6, size=n), rng.lognormal(0, 2, n)
    X = pd.DataFrame({"shop": [f"s{i}" for i in shop], "item": [f"i{i}" for i in item], "assets": assets})
    X["debts"] = assets * (ratio := rng.uniform(0.99, 1.01, n))
    y = rng.normal(size=(60, 6))[shop, item] + 2.0 * (ratio > 1)
    return quick(n_members=2, max_epochs=10).fit(X[:4500], y[:4500]), X[4500:], y[4500:]


def test_a_cross_of_categories_and_a_ratio_of_numbers_are_found(paired):
    model, X, y = paired
    assert model.score(X, y) > 0.85


def test_a_model_with_generated_features_and_embeddings_is_the_same_in_files_in_onnx_and_compiled(paired, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model, X, _ = paired
    assert all(layers_of(model, kind) for kind in (xpnn.Lookup, xpnn.Ratio, xpnn.Periodic))
    assert len(layers_of(model, xpnn.Embedding)) > 1
    X = pd.concat([X[:40], X[:5].assign(shop="new"), X[:5].assign(assets=0.0)])
    model.save(tmp_path / "model")
    xpnn.to_onnx(model, tmp_path / "model.onnx")
    loaded, session = xpnn.load(tmp_path / "model", compile=True), runtime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(loaded.predict(X), expected := model.predict(X), atol=1e-8)
    np.testing.assert_allclose(loaded.predict(X.iloc[7].to_dict()), expected[7], atol=1e-8)
    np.testing.assert_allclose(session.run(None, {c: X[[c]].to_numpy() for c in X})[0][:, 0], expected, atol=1e-5)


def test_a_large_table_is_encoded_by_compiled_code_alike(raw, quick, monkeypatch):
    eager = quick(n_members=1, compile="auto").fit(*raw)
    monkeypatch.setattr(preprocessing, "COMPILED_FROM", 0)
    np.testing.assert_allclose(
        quick(n_members=1, compile="auto").fit(*raw).predict(raw[0]), eager.predict(raw[0]), 1e-4
    )


def test_noise_gets_no_generated_features(quick):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(size=(1500, 12))).assign(**{c: rng.choice(list("abcde"), 1500) for c in "stuvwxyz"})
    model = quick(n_members=1, max_epochs=1).fit(X, np.log(X.iloc[:, 0]) + rng.normal(size=1500))
    assert not layers_of(model, xpnn.Lookup | xpnn.Ratio)


def test_no_combination_of_fewer_than_three_rows_is_stored(quick):
    rng = np.random.default_rng(0)
    a, b = rng.integers(25, size=(2, 2500))
    X = pd.DataFrame({"a": pd.Categorical(a), "b": pd.Categorical(b)})
    model = quick(n_members=1, max_epochs=1).fit(X, rng.normal(size=(25, 25))[a, b] + 0.1 * rng.normal(size=2500))
    (lookup,), sizes = layers_of(model, xpnn.Lookup), X.value_counts()
    assert lookup.points == (1 + np.sum(sizes >= 3),)
    assert sizes.between(1, 2).sum() > 50


def test_every_recipe_learns(quick):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 2))).assign(town=[f"t{i % 50}" for i in range(200)])
    model = quick(n_members=200, max_epochs=1).fit(X, X[0])
    assert len(model.validation_errors_) == 21
    assert all(min(errors) < 1 for errors in model.validation_errors_.values())


def test_more_members_add_recipes_and_leave_the_first_as_they_were(raw, quick):
    few, many = (quick(n_members=members).fit(*raw).validation_errors_ for members in (10, 15))
    assert list(many.items())[:2] == list(few.items())
    assert len(many) == 3


def test_the_fitted_network_holds_only_the_members_that_the_blend_keeps(raw, quick):
    assert len(quick(n_members=50, max_epochs=4).fit(*raw).network_.layers[1].branches) <= 35


def test_a_blend_follows_the_recipe_that_suits_the_table(quick):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    y = X[:, 0] * X[:, 1] + X[:, 2]
    model = quick(max_epochs=40).fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
    errors = [min(each) * np.var(y[:400]) for each in model.validation_errors_.values()]
    assert max(errors) > 2 * min(errors)
    assert np.mean((model.predict(X[400:]) - y[400:]) ** 2) < 1.1 * min(errors)


def test_a_short_time_limit_leaves_out_the_later_recipes(raw, quick, a_second_a_round):
    trained = [len(quick(n_members=40, time_limit=limit).fit(*raw).validation_errors_) for limit in (15, 50, 1e6)]
    assert trained[0] < trained[1] < trained[2] == 9


def test_the_members_of_a_recipe_are_traced_and_compiled_once(raw, quick, monkeypatch):
    traced, trace = [], compiling.trace
    monkeypatch.setattr(
        compiling, "trace", lambda *arguments, **options: traced.append(1) or trace(*arguments, **options)
    )
    compiling._place_for_graph.cache_clear()
    code_cache._program.cache_clear()
    quick(n_members=6, max_epochs=1, compile=True).fit(*raw)
    # Each of two recipes trains and predicts, and then comes the fitted network.
    assert len(traced) == code_cache._program.cache_info().misses == 5


def test_oversampled_rows_do_not_pass_for_signal_and_a_few_twins_stay_separate(quick):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 6)), np.arange(400) < 20

    def is_held_out_with_its_copy(rows):
        both = np.r_[np.arange(400), rows]
        oof = quick("Classifier", n_members=10, max_epochs=1).fit(X[both], y[both]).oof_prediction_[:, 1]
        return (oof[rows] == oof[400:]).all()

    assert is_held_out_with_its_copy(np.tile(np.arange(20), 2))
    assert not is_held_out_with_its_copy(np.arange(50, 90))
