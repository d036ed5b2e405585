"""Callbacks, early stopping, the learning rate on a plateau, and copies of a trainer."""

import copy
import pickle

import numpy as np
import pytest

import xpnn

rng = np.random.default_rng(0)
X, y = rng.normal(size=(40, 4)), rng.normal(size=(40, 1))
X_val, y_val = rng.normal(size=(20, 4)), rng.normal(size=(20, 1))


def new_trainer(scores=(), **options):
    """Its "score" takes the given values, one in each epoch."""
    upcoming = iter(scores)
    metrics = {"score": lambda y, predictions: next(upcoming)} if scores else ()
    net = xpnn.MLP([4, 16, 1], dropout=0.1, seed=0, **options)
    return xpnn.Trainer(net, "squared_error", xpnn.Adam(0.02), batch_size=8, metrics=metrics)


def assert_same_weights_and_optimizer(trainer, other):
    """The next step shows the optimizer's state."""
    for _ in range(2):
        np.testing.assert_array_equal(trainer.net.predict(X), other.net.predict(X))
        assert trainer.step(X, y) == other.step(X, y)


def test_early_stopping_leaves_the_best_epoch_of_an_overfitting_run(engine):
    trainer, stopping = new_trainer(**engine), xpnn.EarlyStopping(patience=3)
    losses = trainer.fit(X, y, 100, validation=(X_val, y_val), callbacks=[stopping])["val_loss"]
    assert len(losses) - 4 == np.argmin(losses) == stopping.best_epoch
    assert trainer.evaluate(X_val, y_val)["loss"] == min(losses) == stopping.best
    reference = new_trainer(**engine)
    reference.fit(X, y, stopping.best_epoch + 1)
    assert_same_weights_and_optimizer(trainer, reference)


def interrupt(trainer):
    raise KeyboardInterrupt


def blow_up(trainer):
    trainer.lr_factor = 1e38


@pytest.mark.parametrize(("event", "error"), [(interrupt, KeyboardInterrupt), (blow_up, xpnn.DivergenceError)])
def test_early_stopping_leaves_the_best_epoch_after_an_error(event, error):
    trainer, reference = new_trainer([3, 1, 2, 2, 2]), new_trainer()
    callbacks = [xpnn.EarlyStopping("score", mode="min"), lambda trainer, _: trainer.epoch == 4 and event(trainer)]
    with pytest.raises(error):
        trainer.fit(X, y, 5, callbacks=callbacks)
    assert trainer.history["score"] == [3, 1, 2, 2]
    reference.fit(X, y, 2)
    assert_same_weights_and_optimizer(trainer, reference)


def test_early_stopping_leaves_the_best_epoch_when_the_epochs_run_out():
    trainer, reference = new_trainer([np.nan, 5, np.nan, 4]), new_trainer()
    trainer.fit(X, y, 4, callbacks=xpnn.EarlyStopping("score", mode="max"))
    reference.fit(X, y, 2)
    assert_same_weights_and_optimizer(trainer, reference)


def test_a_gain_below_min_delta_is_kept_but_extends_no_patience():
    trainer = new_trainer([5, 4.9, 4.8, 0, 9, 9, 9])
    stopping = xpnn.EarlyStopping("score", mode="min", patience=2, min_delta=0.5)
    assert trainer.fit(X, y, 9, callbacks=[stopping])["score"] == [5, 4.9, 4.8]
    assert (stopping.best_epoch, stopping.best) == (2, 4.8)
    assert trainer.fit(X, y, 9, callbacks=[stopping])["score"] == [0, 9, 9], "each fit starts to count anew"


@pytest.mark.parametrize(("optimizer", "patience"), [("adam", 10), ("bfgs", 500), ("lbfgs", 500)])
def test_the_default_patience_suits_the_present_optimizer(optimizer, patience):
    def switch(trainer, logs):
        trainer.optimizer = optimizer

    net = xpnn.MLP([4, 3, 1], "tanh", dtype="float64", compile=False, seed=0)
    trainer = xpnn.Trainer(net, "squared_error", metrics={"score": lambda y, predictions: 0})
    stopping, many = xpnn.EarlyStopping("score", mode="min"), np.random.default_rng(0).normal(size=(100, 4))
    history = trainer.fit(many, np.sin(many[:, 0]), 600, callbacks=[stopping, switch])
    assert len(history["score"]) == 1 + patience
    assert stopping.patience is None


def test_the_learning_rate_falls_on_each_plateau_down_to_its_floor():
    trainer, factors = new_trainer([5, 5, 5, 4, 4, 4, 4, 4, 4, 4]), []
    plateau = xpnn.ReduceOnPlateau("score", mode="min", patience=2, factor=0.5, min_factor=0.2)
    trainer.fit(X, y, 10, callbacks=[plateau, lambda trainer, _: factors.append(trainer.lr_factor)])
    assert factors == [1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.2, 0.2, 0.2]


def test_lr_factor_scales_the_learning_rate(engine):
    trainer, reference = new_trainer(**engine), new_trainer(**engine)
    trainer.lr_factor, reference.optimizer = 0.5, xpnn.Adam(0.01)
    assert_same_weights_and_optimizer(trainer, reference)


def test_a_callback_sees_each_epoch_may_set_weights_and_stops_only_by_returning_true():
    events = []

    class Watcher(xpnn.Callback):
        def begin(self, trainer):
            events.append("begin")

        def end_epoch(self, trainer, logs):
            events.append(logs["loss"])
            trainer.net.set_weights({"0.b": np.ones(16)})
            return True if trainer.epoch == 3 else 17

        def end(self, trainer):
            events.append("end")

    trainer = new_trainer()
    history = trainer.fit(X, y, 10, callbacks=[Watcher()])
    assert len(history["loss"]) == 3
    assert events == ["begin", *history["loss"], "end"]
    assert (trainer.net.weights()["0.b"] == 1).all()


def test_callbacks_end_in_order_and_see_the_best_weights_even_if_one_raises():
    seen = {}

    class Ending(xpnn.Callback):
        def __init__(self, name):
            self.name = name

        def end(self, trainer):
            seen[self.name] = trainer.net.predict(X).tolist()
            if self.name == "raises":
                raise OSError

    trainer, reference = new_trainer([1, 2, 3]), new_trainer()
    with pytest.raises(OSError):  # noqa: PT011
        trainer.fit(X, y, 3, callbacks=[Ending("raises"), xpnn.EarlyStopping("score", mode="min"), Ending("last")])
    reference.fit(X, y, 1)
    assert list(seen.items()) == [(name, reference.net.predict(X).tolist()) for name in ("raises", "last")]


def test_a_callback_cannot_start_another_fit():
    with pytest.raises(RuntimeError, match="is being trained"):
        new_trainer().fit(X, y, callbacks=lambda trainer, _: trainer.fit(X, y))


def test_divergence_does_not_undo_the_weights_that_a_callback_set():
    def sabotage(trainer, logs):
        trainer.net.set_weights({"0.W": np.full((9000, 4), 1e30)})

    trainer = xpnn.Trainer(xpnn.MLP([4, 9000, 1], compile=False, seed=0), "squared_error")
    with pytest.raises(xpnn.DivergenceError):
        trainer.fit(X, y, 2, callbacks=sabotage)
    assert (trainer.net.weights()["0.W"] > 1e29).all()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (xpnn.EarlyStopping, ValueError, r"Pass validation=\(X, y\)"),
        (lambda: xpnn.EarlyStopping("accuracy"), ValueError, "Add it to the trainer's metrics"),
        (lambda: xpnn.EarlyStopping("auc"), ValueError, "should fall or rise"),
        (lambda: xpnn.EarlyStopping(5), TypeError, "monitor must name a loss or metric"),
        (lambda: xpnn.EarlyStopping, TypeError, "an instance such as"),
        (lambda: xpnn.ReduceOnPlateau(factor=2), ValueError, "factor must lie in"),
    ],
)
def test_a_callback_that_cannot_work_is_refused_before_any_step(make, error, message):
    trainer = new_trainer()
    with pytest.raises(error, match=message):
        trainer.fit(X, y, callbacks=[make()])
    assert_same_weights_and_optimizer(trainer, new_trainer())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda trainer: pickle.loads(pickle.dumps(trainer))])
def test_a_copy_of_a_trainer_goes_on_as_the_original_does_and_apart_from_it(engine, duplicate):
    trainer = new_trainer(**engine)
    trainer.fit(X, y, 2, validation=(X_val, y_val))
    twin, before = duplicate(trainer), trainer.net.predict(X)
    history = twin.fit(X, y, 2, validation=(X_val, y_val))
    np.testing.assert_array_equal(trainer.net.predict(X), before)
    assert trainer.fit(X, y, 2, validation=(X_val, y_val)) == history
    assert_same_weights_and_optimizer(trainer, twin)


def test_a_schedule_assigned_after_the_best_epoch_starts_anew_from_that_epoch():
    def switch(trainer, logs):
        if trainer.epoch == 2:
            trainer.optimizer = xpnn.Adam(xpnn.schedules.Cosine(0.02, steps=5))

    trainer = new_trainer(scores=[1, 2, 3, 4])
    trainer.fit(X, y, 3, callbacks=[xpnn.EarlyStopping("score", mode="min"), switch])
    best = trainer.net.predict(X)
    trainer.fit(X, y)
    assert np.abs(trainer.net.predict(X) - best).max() > 0.01
