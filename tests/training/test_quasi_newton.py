"""BFGS and L-BFGS, through the trainer."""

import copy
import functools
import pickle

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import xpnn
from xpnn.backend import to_numpy

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (60, 2))
Y = np.sin(2 * X[:, 0]) * X[:, 1]
both = pytest.mark.parametrize("optimizer", [xpnn.BFGS(), xpnn.LBFGS(history=7)], ids=["bfgs", "lbfgs"])
stalls = functools.partial(pytest.warns, RuntimeWarning, match="no step lowers the loss")


def new_trainer(optimizer="bfgs", loss="squared_error", options=(), widths=(2, 6, 1), dtype="float64", **settings):
    net = xpnn.MLP(list(widths), "tanh", dtype=dtype, seed=0, **dict(options) or {"compile": False})
    return xpnn.Trainer(net, loss, optimizer, **settings)


def flat(arrays):
    return np.concatenate([to_numpy(array).ravel() for array in arrays.values()])


def assert_same_weights(one, other):
    np.testing.assert_array_equal(flat(one.net.weights()), flat(other.net.weights()))


@both
def test_weighted_least_squares_ends_at_the_exact_solution_and_says_so(engine, optimizer):
    inputs, weights = X * [1e3, 1e-3] + 5, RNG.uniform(0, 2, len(X))
    net = xpnn.MLP([2, 1], dtype="float64", seed=0, **engine).standardize(inputs, Y)
    with stalls() as caught:
        history = xpnn.Trainer(net, "squared_error", optimizer).fit(inputs, Y, 200, sample_weight=weights)
    A, root = np.c_[X, np.ones(len(X))], np.sqrt(weights)
    expected = A @ np.linalg.lstsq(A * root[:, None], Y * root)[0]
    np.testing.assert_allclose(to_numpy(net.predict(inputs))[:, 0], expected, atol=1e-7)
    assert len(history["loss"]) < 40
    assert [warning.filename for warning in caught] == [__file__]


def textbook_update(H, s, y, self_scaled):
    """The Broyden family as Al-Baali writes it, with whole matrices."""
    Hy, phi, tau = H @ y, 1, 1
    if self_scaled:
        b, h = s @ np.linalg.solve(H, s) / (s @ y), y @ Hy / (s @ y)
        a = b * h - 1
        rho = min(1, h * (1 - np.sqrt(a / (1 + a))))
        theta = max((rho - 1) / a, min(1 / rho, (1 - b) / b))
        sigma = 1 + a * theta
        root = sigma ** (1 / (1 - len(s)))
        tau = min(1, 1 / b) * min(root, 1 / theta) if theta > 0 else min(min(1, 1 / b) * root, sigma)
        phi = (1 - theta) / sigma
    v = np.sqrt(y @ Hy) * (s / (s @ y) - Hy / (y @ Hy))
    return (H - np.outer(Hy, Hy) / (y @ Hy) + phi * np.outer(v, v)) / tau + np.outer(s, s) / (s @ y)


@both
def test_each_step_goes_where_the_textbook_points_and_meets_the_wolfe_conditions(optimizer):
    trainer, pairs = new_trainer(optimizer), []
    for _ in range(45):
        before, (loss, grads) = flat(trainer.net.weights()), trainer.loss_and_gradients(X, Y)
        assert trainer.step(X, Y) == loss
        s, g = flat(trainer.net.weights()) - before, flat(grads)
        H, is_dense = np.eye(len(s)), isinstance(optimizer, xpnn.BFGS)
        if pairs:
            step, change = pairs[0 if is_dense else -1]
            H *= step @ change / (change @ change)
        for pair in pairs if is_dense else pairs[-optimizer.history :]:
            H = textbook_update(H, *pair, self_scaled=is_dense)
        np.testing.assert_allclose(s / np.linalg.norm(s), -H @ g / np.linalg.norm(H @ g), atol=1e-6)
        new_loss, new_grads = trainer.loss_and_gradients(X, Y)
        assert new_loss <= loss + 1e-4 * g @ s
        assert abs(flat(new_grads) @ s) <= 0.9 * abs(g @ s)
        pairs.append((s, flat(new_grads) - g))


@xpnn.pure
def decay(xp, net, X, rate):
    u = net(X)
    return (xpnn.derivative(u, X, 0) + rate * u) ** 2


def test_several_terms_find_an_unknown_and_log_the_weights_that_each_epoch_ends_with(engine):
    t = np.linspace(0, 1, 20)[:, None]
    data = {"equation": t, "seen": (t[::6], np.exp(-1.5 * t[::6]))}
    losses = {"equation": xpnn.Objective(decay, learn={"rate": 0.5}), "seen": "squared_error"}
    trainer = new_trainer("bfgs", losses, engine, (1, 5, 1), loss_weights={"seen": 3.0}, metrics=["r2"])
    history = trainer.fit(data, epochs=60, validation=data)
    assert trainer.learned["rate"] == pytest.approx(1.5, abs=1e-3)
    assert (np.diff(history["loss"]) < 0).all()
    for name in ("loss", "equation", "seen", "seen_r2"):
        np.testing.assert_allclose(history[name], history[f"val_{name}"], rtol=1e-7)
    assert "The gradients of 'equation'" in trainer.describe(data)


def test_batch_size_shuffle_and_where_the_rows_lie_make_no_difference(tmp_path):
    expected = new_trainer().fit(X, Y, 10)["loss"]
    assert new_trainer(batch_size=7, shuffle=False).fit(X, Y, 10)["loss"] == expected
    np.save(tmp_path / "X.npy", X)
    for data in [(np.load(tmp_path / "X.npy", mmap_mode="r"), Y), ([(X[:13], Y[:13]), (X[13:], Y[13:])],)]:
        np.testing.assert_allclose(new_trainer(batch_size=None).fit(*data, epochs=10)["loss"], expected, rtol=1e-8)


def test_an_objective_that_takes_a_mean_over_the_examples_sees_them_all(engine):
    @xpnn.pure
    def spread(xp, net, X):
        return (net(X) - xp.mean(net(X), axis=1, keepdims=True)) ** 2

    trainer = new_trainer("lbfgs", xpnn.Objective(spread), engine, (1, 300, 1))
    points = np.linspace(0, 1, 1100)[:, None]  # more than fit in the cache together
    expected = np.var(to_numpy(trainer.net.predict(points)))
    assert trainer.step(points) == pytest.approx(expected)


def test_an_objective_that_divides_by_the_number_of_examples_counts_them_all(engine):
    @xpnn.pure
    def share(xp, net, X):
        return net(X) ** 2 / X.shape[1]

    trainer = new_trainer("lbfgs", xpnn.Objective(share), engine, (1, 300, 1))
    points = np.linspace(0, 1, 1100)[:, None]
    expected = np.mean(to_numpy(trainer.net.predict(points)) ** 2) / len(points)
    assert trainer.step(points) == pytest.approx(expected)


@both
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_fit_in_pieces_pickled_or_resumed_repeats_bit_for_bit(engine, optimizer, dtype, tmp_path):
    make = functools.partial(new_trainer, optimizer, options=engine, dtype=dtype)
    whole, pieces, crashing, resumed = (make() for _ in range(4))
    history = whole.fit(X, Y, 40)
    pieces.fit(X, Y, 20)
    pieces = pickle.loads(pickle.dumps(pieces))
    pieces.step(X, Y)
    pieces = copy.deepcopy(pieces)
    pieces.fit(X, Y, 19)
    assert_same_weights(pieces, whole)

    crashing.fit(X, Y, 15, checkpoint=tmp_path / "fit")
    assert resumed.fit(X, Y, 40, checkpoint=tmp_path / "fit") == history
    assert_same_weights(resumed, whole)


@both
def test_early_stopping_goes_back_to_the_best_epoch_with_its_memory(optimizer, tmp_path):
    noisy, stopped, plain = Y + RNG.normal(0, 0.3, len(Y)), new_trainer(optimizer), new_trainer(optimizer)
    stopping = xpnn.EarlyStopping(patience=35)
    history = stopped.fit(X, noisy, 500, validation=(X, Y), callbacks=stopping, checkpoint=tmp_path / "fit")
    assert len(history["loss"]) == stopping.best_epoch + 36
    stopped.fit(X, noisy, 3)
    plain.fit(X, noisy, stopping.best_epoch + 4)
    assert_same_weights(stopped, plain)


def test_early_stopping_after_a_change_of_optimizer_leaves_a_trainer_that_trains():
    def switch(trainer, logs):
        if trainer.epoch == 3:
            trainer.optimizer = "lbfgs"

    trainer = new_trainer()
    history = trainer.fit(X, Y, 6, callbacks=[xpnn.EarlyStopping("loss", mode="max"), switch])
    assert trainer.fit(X, Y, 2)["loss"][-1] < history["loss"][0]


def test_the_number_of_threads_changes_no_bit():
    histories = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            trainer = new_trainer(options={"compile": True}, widths=(2, 24, 24, 1))
            histories.append(trainer.fit(np.tile(X, (20, 1)), np.tile(Y, 20), 40))
    assert histories[0] == histories[1]


@both
def test_weights_that_are_set_start_the_memory_anew(optimizer):
    used, fresh = new_trainer(optimizer), new_trainer(optimizer)
    start = fresh.net.weights()
    history = used.fit(X, Y, 15, callbacks=lambda trainer, _: trainer.epoch == 10 and trainer.net.set_weights(start))
    assert history["loss"][10:] == fresh.fit(X, Y, 5)["loss"]


@both
def test_other_data_another_loss_and_other_loss_weights_count_from_the_next_step(optimizer):
    trainer, data = new_trainer(optimizer, {"a": "squared_error"}), {"a": (X, Y.copy())}
    trainer.fit(data, epochs=30)
    for change in (
        lambda: np.negative(data["a"][1], out=data["a"][1]),
        lambda: setattr(trainer, "loss_weights", {"a": 1e3}),
        lambda: setattr(trainer, "loss", {"a": xpnn.losses.Huber(0.1)}),
    ):
        change()
        before = trainer.evaluate(data)["loss"]
        assert trainer.step(data) == pytest.approx(before)
        assert trainer.fit(data, epochs=30)["loss"][-1] == pytest.approx(trainer.evaluate(data)["loss"])
        assert trainer.history["loss"][-1] < before


def test_the_memory_serves_new_points_of_the_same_function_and_not_another_function():
    rng, used = np.random.default_rng(1), new_trainer()
    first, second = rng.uniform(-1, 1, (2, 300, 2))
    used.fit(first, np.sin(first[:, 0]), 200)

    def losses_with_and_without_memory(y):
        twin = copy.deepcopy(used)
        without = xpnn.Trainer(copy.deepcopy(used.net), "squared_error", "bfgs")
        return [trainer.fit(second, y, 30)["loss"][-1] for trainer in (twin, without)]

    kept, anew = losses_with_and_without_memory(np.sin(second[:, 0]))
    assert kept < anew
    kept, anew = losses_with_and_without_memory(np.cos(second[:, 1]))
    assert kept == anew


def test_an_objective_that_a_callback_changes_is_computed_again():
    settings = {"offset": 0.0}

    def shifted(xp, net, X, y):
        return (net(X) - y) ** 2 + settings["offset"]

    def shift(trainer, logs):
        settings["offset"] += 100

    assert new_trainer(loss=xpnn.Objective(shifted)).fit(X, Y, 4, callbacks=shift)["loss"][-1] > 300


@both
def test_a_trial_that_is_not_finite_steps_back(engine, optimizer):
    @xpnn.pure
    def barrier(xp, net, X):  # lowest at 0.001, and not a number below 0
        return 1000 * net(X) - xp.log(net(X))

    trainer = new_trainer(optimizer, xpnn.Objective(barrier), engine, (1, 1))
    trainer.net.set_weights({"0.W": [[0.0]], "0.b": [[0.03]]})
    with stalls():
        trainer.fit(np.zeros((2, 1)), epochs=100)
    assert to_numpy(trainer.net.predict([[0.0]])).item() == pytest.approx(0.001, rel=1e-6)

    trainer.net.set_weights({"0.b": [[-1.0]]})
    with pytest.raises(FloatingPointError, match="at the starting weights"):
        trainer.fit(np.zeros((2, 1)))


def test_float32_says_that_float64_goes_further_and_it_does():
    with stalls(match='dtype="float64" goes further'):
        single = new_trainer(dtype="float32").fit(X[:8], Y[:8], 2000)["loss"]
    with stalls(match="as far as float64 can tell"):
        double = (trainer := new_trainer()).fit(X[:8], Y[:8], 2000)["loss"]
    assert double[-1] < 1e-10 * single[-1]
    with stalls() as caught:
        assert trainer.step(X[:8], Y[:8]) == double[-1]
    assert caught[0].filename == __file__


@both
def test_the_units_of_the_loss_make_no_difference(optimizer):
    histories = [
        new_trainer(optimizer, {"a": "squared_error"}, loss_weights={"a": factor}).fit({"a": (X, Y)}, epochs=20)["a"]
        for factor in (2.0**-80, 1.0, 2.0**80)
    ]
    assert histories[0] == histories[1] == histories[2]


def test_a_loss_so_huge_that_a_short_step_changes_no_bit_of_it_still_falls():
    trainer, pascals = new_trainer(widths=(2, 1), dtype="float32"), 1e9 * (3 + X[:, 0])
    with stalls():
        trainer.fit(X, pascals, 100)
    np.testing.assert_allclose(trainer.net.predict(X)[:, 0], pascals, rtol=1e-5)


@pytest.mark.parametrize("passes", [3, 8, 9, 10])
def test_ctrl_c_in_a_line_search_leaves_the_last_iteration(passes):
    class Chunks:
        left = passes

        def __iter__(self):
            self.left -= 1
            if self.left < 0:
                raise KeyboardInterrupt
            yield X, Y

    interrupted, plain = new_trainer(), new_trainer()
    with pytest.raises(KeyboardInterrupt):
        interrupted.fit(Chunks(), epochs=20)
    plain.fit(X, Y, interrupted.epoch)
    assert_same_weights(interrupted, plain)
    assert interrupted.fit(X, Y, 5) == plain.fit(X, Y, 5)


def test_chunks_that_differ_from_pass_to_pass_are_not_taken_for_a_minimum():
    class Augmented:
        def __iter__(self):
            yield X + rng.normal(0, 0.1, X.shape), Y

    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="must be the same on each pass"):
        new_trainer().fit(Augmented(), epochs=1000)


def test_categories_are_learned(engine):
    layers, codes = [xpnn.Embedding(1, {0: 4}, size=2), xpnn.Dense(2, 1)], np.arange(4.0)[:, None]
    net = xpnn.Network(layers, dtype="float64", seed=0, **engine)
    xpnn.Trainer(net, "squared_error", "lbfgs").fit(codes, [3.0, -1.0, 0.0, 2.0], 14)
    np.testing.assert_allclose(to_numpy(net.predict(codes))[:, 0], [3, -1, 0, 2], atol=1e-3)


def test_batch_norm_keeps_the_statistics_that_it_predicts_with(engine):
    layers = [xpnn.Dense(2, 5), xpnn.BatchNorm(5), xpnn.Activation("tanh"), xpnn.Dense(5, 1)]
    trainer = xpnn.Trainer(xpnn.Network(layers, dtype="float64", seed=0, **engine), "squared_error")
    trainer.fit(X, Y, 2)
    mean, trainer.optimizer = to_numpy(trainer.net.weights()["1.mean"]), xpnn.BFGS()
    assert trainer.fit(X, Y, 10)["loss"][-1] == pytest.approx(trainer.evaluate(X, Y)["loss"], rel=1e-10)
    np.testing.assert_array_equal(to_numpy(trainer.net.weights()["1.mean"]), mean)


def test_what_cannot_work_is_refused_with_its_remedy():
    layers = [xpnn.Dense(2, 2), xpnn.Residual([xpnn.Dropout(0.1)]), xpnn.Dense(2, 1)]
    trainer = xpnn.Trainer(xpnn.Network(layers), "squared_error")
    with pytest.raises(ValueError, match=r"layer 1\.0 draws random numbers.*train with Adam"):
        trainer.optimizer = "lbfgs"
    assert trainer.optimizer == xpnn.Adam()
    with pytest.raises(MemoryError, match=r"BFGS on 4,010,001 weights needs .* Use xpnn\.LBFGS"):
        new_trainer(widths=(2, 2000, 2000, 1))
    with pytest.raises(ValueError, match="ReduceOnPlateau changes the learning rate, but BFGS has none"):
        new_trainer().fit(X, Y, callbacks=xpnn.ReduceOnPlateau("loss"))
    with pytest.raises(ValueError, match="lr_factor changes the learning rate, but LBFGS has none"):
        new_trainer("lbfgs").lr_factor = 0.5
    with pytest.raises(ValueError, match=r"reads the data more than once\. Pass a list"):
        new_trainer().fit(iter([(X, Y)]))
    with pytest.raises(ValueError, match="history"):
        xpnn.LBFGS(history=0)
