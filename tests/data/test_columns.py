"""A network remembers the names of its columns, and matches later tables to them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import xpnn

X = np.random.default_rng(0).normal(size=(64, 3)) * [1, 3, 9]
Y = np.column_stack([X[:, 0] - X[:, 2], 2 * X[:, 1]])
COLUMNS = dict(zip("abcuv", [*X.T, *Y.T], strict=True)) | {"d": X[:, 0]}


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "arrow"])
def table(request):
    """Makes the table with the columns that these letters name."""
    return lambda names, rows=slice(None): request.param({name: COLUMNS[name][rows] for name in names})


def new_trainer(**options):
    return xpnn.Trainer(xpnn.MLP([3, 8, 2], seed=0, **options), "squared_error", batch_size=16)


TEACHINGS = {
    "fit": lambda trainer, X, y: trainer.fit(X, y),
    "step": lambda trainer, X, y: trainer.step(X, y),
    "chunks": lambda trainer, X, y: trainer.fit([(X, y)]),
    "iterator": lambda trainer, X, y: trainer.fit(iter([(X, y)])),
    "standardize": lambda trainer, X, y: trainer.net.standardize(X, y),
}
USES = {
    "predict": lambda trainer, X, y: trainer.net.predict(X),
    "jacobian": lambda trainer, X, y: trainer.net.jacobian(X),
    "activations": lambda trainer, X, y: trainer.net.activations(X)[0],
    "evaluate": lambda trainer, X, y: trainer.evaluate(X, y)["loss"],
    "evaluate chunks": lambda trainer, X, y: trainer.evaluate([(X, y)])["loss"],
    "gradients": lambda trainer, X, y: trainer.gradients(X, y)["0.W"],
    "step": lambda trainer, X, y: trainer.step(X, y),
    "fit": lambda trainer, X, y: trainer.fit(X, y, validation=(X, y))["val_loss"],
}


@pytest.mark.parametrize("teaching", TEACHINGS)
def test_the_same_names_in_another_order_are_matched_and_others_refused(table, teaching):
    named, plain = new_trainer(compile=False), new_trainer(compile=False)
    TEACHINGS[teaching](named, table("abc"), table("uv"))
    TEACHINGS[teaching](plain, X, Y)
    for use in USES.values():
        with pytest.raises(ValueError, match="lacks 'b' and has the unknown column 'd'.*are 'a', 'b', 'c'"):
            use(named, table("adc"), table("uv"))
        np.testing.assert_allclose(use(named, table("cab"), table("vu")), use(plain, X, Y), rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(use(named, X, Y), use(plain, X, Y), rtol=1e-5, atol=1e-6)
    with pytest.raises(ValueError, match="y lacks 'v'"):
        named.evaluate(X, table("ud"))
    assert named.net.columns == {"X": ("a", "b", "c"), "y": ("u", "v")}


def test_columns_are_matched_on_every_engine(engine):
    trainer, frame = new_trainer(**engine), pd.DataFrame(COLUMNS)
    trainer.fit(frame[["a", "b", "c"]], Y)
    np.testing.assert_allclose(trainer.net.predict(frame[["c", "a", "b"]]), trainer.net.predict(X), rtol=1e-5)


@pytest.mark.parametrize("in_chunks", [False, True])
def test_validation_is_matched_in_the_first_fit(table, in_chunks):
    def history(X, y, X_val, y_val):
        return new_trainer().fit(*([[(X, y)]] if in_chunks else (X, y)), epochs=2, validation=(X_val, y_val))

    assert history(table("abc"), table("uv"), table("cba"), table("vu")) == history(X, Y, X, Y)


@pytest.mark.parametrize("seed", range(4))
def test_chunks_are_put_in_the_order_of_the_first_whichever_is_read_first(table, seed):
    rows = [slice(start, start + 16) for start in range(0, 64, 16)]
    named, plain = (xpnn.Trainer(xpnn.MLP([3, 2], seed=seed), "squared_error") for _ in range(2))
    named.fit([(table(names, part), Y[part]) for names, part in zip(["abc", "cba", "bca", "cab"], rows, strict=True)])
    plain.fit([(X[part], Y[part]) for part in rows])
    np.testing.assert_array_equal(named.net.predict(X), plain.net.predict(X))


def test_a_stream_that_differs_from_its_validation_data_is_refused(table):
    with pytest.raises(ValueError, match="but the validation data has 'c', 'b', 'a'"):
        new_trainer().fit(iter([(table("abc"), Y)]), validation=(table("cba"), Y))


def test_only_training_teaches_the_names(table):
    trainer = new_trainer()
    trainer.net.predict(table("cba"))
    trainer.evaluate(table("cba"), table("vu"))
    trainer.gradients(table("cba"), table("vu"))
    trainer.fit(table("cba"), table("vu"), epochs=0)
    for call in (trainer.fit, trainer.step, trainer.net.standardize):
        with pytest.raises(ValueError, match="NaN"):
            call(table("cba"), Y * np.nan)
    trainer.fit(X, Y, validation=(table("cba"), table("vu")))
    assert trainer.net.columns == {}


def test_a_table_with_numbers_for_names_goes_by_position_unless_they_are_the_networks():
    named, numbered = new_trainer(), new_trainer()
    named.fit(pd.DataFrame(X, columns=list("abc")), Y)
    numbered.fit(pd.DataFrame(X), Y)
    expected = named.net.predict(X)
    for net, given in [
        (named.net, pd.DataFrame(X)),
        (named.net, pl.DataFrame(X)),
        (numbered.net, pd.DataFrame(X, columns=list("xyz"))),
        (numbered.net, pd.DataFrame(X)[[2, 0, 1]]),
    ]:
        np.testing.assert_allclose(net.predict(given), expected, rtol=1e-5)


def test_repeated_names_pass_only_in_their_order():
    trainer = new_trainer()
    trainer.fit(frame := pd.DataFrame(X, columns=list("aab")), Y)
    np.testing.assert_allclose(trainer.net.predict(frame), trainer.net.predict(X), rtol=1e-5)
    with pytest.raises(ValueError, match="several columns are called 'a'"):
        trainer.net.predict(frame.iloc[:, ::-1])


def test_a_saved_network_keeps_its_names(table, tmp_path):
    net = new_trainer().net.standardize(table("abc"), table("uv"))
    net.save(tmp_path / "net")
    np.testing.assert_allclose(xpnn.load(tmp_path / "net").predict(table("bca")), net.predict(X), rtol=1e-5)
