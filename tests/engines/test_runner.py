"""When the math is compiled, when it is compiled again, and what happens where it cannot be."""

import contextlib
import gc
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import xpnn

X, Y = np.random.default_rng(0).normal(size=(2, 64, 6)).astype(np.float32)


def new_trainer(optimizer="adam", **options):
    return xpnn.Trainer(xpnn.MLP([6, 19, 6], "leaky_relu", seed=0, **options), "squared_error", optimizer, 8)


def test_auto_runs_a_short_fit_eagerly_and_compiles_a_long_one_from_its_first_epoch():
    short, long, engines = new_trainer(), new_trainer(), []
    short.fit(X, Y)
    long.fit(X, Y, 10_000, callbacks=lambda trainer, logs: engines.append(trainer.compiled) or True)
    assert (short.compiled, engines) == (False, [True])


def test_auto_compiles_the_validation_of_a_long_fit_from_its_first_epoch():
    @xpnn.pure
    class Watched(xpnn.Layer):
        def forward(self, xp, params, X, context):
            seen_eagerly.append(isinstance(X, np.ndarray))
            return X

    seen_eagerly = []
    trainer = xpnn.Trainer(xpnn.Network([xpnn.Dense(X.shape[1], Y.shape[1]), Watched()]), "squared_error")
    seen_eagerly.clear()
    trainer.fit(X, Y, 10_000, validation=(X, Y), callbacks=lambda *_: True)
    assert seen_eagerly
    assert not any(seen_eagerly)


def test_auto_compiles_the_short_fits_that_a_search_is_made_of():
    wide = np.zeros((1600, 768), np.float32)
    trainer = xpnn.Trainer(xpnn.MLP([768, 100, 4], seed=0), "cross_entropy", batch_size=200)
    trainer.fit(wide, np.arange(1600) % 4, epochs=5)
    assert trainer.compiled


def test_auto_counts_work_across_calls_and_decides_alike_each_time():
    def first_compiled_step():
        trainer = new_trainer()
        return next((step, loss) for step in range(20_000) if (loss := trainer.step(X[:8], Y[:8])) and trainer.compiled)

    step, loss = first_compiled_step()
    assert step > 10
    assert first_compiled_step() == (step, loss)


def test_numbers_that_change_take_effect_without_new_code(tmp_path, monkeypatch):
    monkeypatch.setenv("XPNN_CACHE", str(tmp_path))  # every new program leaves a file here
    trainers = [new_trainer(xpnn.SGD(0.01, 0.9, weight_decay=0.1), compile=compile) for compile in (True, False)]
    trainers[0].fit(X, Y)
    trainers[1].fit(X, Y)
    programs = sorted(tmp_path.rglob("*"))
    assert programs
    for lr, momentum, rows in [(0.02, 0.5, 61), (0.01, 0.01, 9), (0.1, 0.1, 64)]:
        for trainer in trainers:
            trainer.optimizer = xpnn.SGD(lr, momentum, weight_decay=lr / 2)
        compiled, eager = (trainer.fit(X[:rows], Y[:rows], 2)["loss"] for trainer in trainers)
        assert compiled == pytest.approx(eager, rel=1e-4)
    xpnn.Trainer(trainers[0].net, "squared_error", trainers[0].optimizer, 8, seed=5).fit(X, Y)
    assert sorted(tmp_path.rglob("*")) == programs


def test_a_network_too_deep_to_compile_is_refused_or_run_eagerly():
    def fit(compile, epochs):
        net = xpnn.MLP([6] * 2000, "tanh", compile=compile, seed=0)
        return xpnn.Trainer(net, "squared_error", batch_size=64).fit(X, Y, epochs, callbacks=lambda *_: True)

    with pytest.raises(xpnn.CompileError, match=r"more than [\d,]+ operations"):
        fit(True, epochs=1)
    with pytest.warns(RuntimeWarning, match="Running eagerly"):
        assert fit("auto", epochs=10**6) == fit(False, epochs=1)


def test_a_long_chain_of_elementwise_work_compiles(engine):
    class Compound(xpnn.ActivationFunction):
        def forward(self, xp, Z):
            for _ in range(600):  # more operations in a row than Python's stack has frames
                Z = Z * 1.001 - 0.001
            return Z

    net = xpnn.Network([xpnn.Activation(Compound()), xpnn.Dense(6, 1)], dtype="float64", **engine)
    np.testing.assert_allclose(net.activations(X)[0], 1 + (X.astype(float) - 1) * 1.001**600, atol=1e-10)


def test_a_back_end_without_a_compiler_says_so():
    import array_api_strict

    with pytest.raises(xpnn.CompileError, match="NumPy or CuPy"):
        new_trainer(backend=array_api_strict, compile=True).fit(X, Y)


WITHOUT_LLVMLITE = """
import sys
from concurrent.futures import ThreadPoolExecutor
sys.modules["llvmlite"] = None
import xpnn

X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
trainer = xpnn.Trainer(xpnn.MLP([2, 16, 2], seed=0), "cross_entropy", xpnn.Adam(0.05))
trainer.fit(X, y, 10**6, callbacks=lambda trainer, logs: logs["loss"] < 0.01)
print(trainer.compiled, trainer.net.predict(X).argmax(axis=1))
try:
    xpnn.MLP([2, 2], compile=True).predict(X)
except xpnn.CompileError as error:
    print(error)
"""


def test_without_llvmlite_training_is_eager_and_compile_says_what_is_missing():
    run = subprocess.run(
        [sys.executable, "-c", WITHOUT_LLVMLITE], capture_output=True, text=True, timeout=120, check=False
    )
    assert run.stderr == ""
    assert run.stdout.startswith("False [0 1 1 0]\nCompiling needs llvmlite")


def test_steps_on_batches_of_one_form_notice_each_change():
    compiled, eager = (new_trainer(xpnn.SGD(0.01), compile=compile) for compile in (True, False))
    changes = [
        lambda trainer: setattr(trainer, "optimizer", xpnn.SGD(0.1)),
        lambda trainer: setattr(trainer, "optimizer", xpnn.Adam(0.01, eps=0.01)),
        lambda trainer: setattr(trainer, "loss", "huber"),
        lambda trainer: trainer.net.to("numpy"),
    ]
    for change in changes:
        for rows in (slice(8), slice(8, 16), slice(0, 16, 2), slice(16, 8, -1)):
            assert compiled.step(X[rows], Y[rows]) == pytest.approx(eager.step(X[rows], Y[rows]), rel=1e-4)
        change(compiled), change(eager)


def test_a_short_eager_product_keeps_blas_to_one_thread_and_leaves_it_as_it_was():
    def threads():
        return {library["num_threads"] for library in threadpool_info() if "numpy" in library["filepath"].lower()}

    def rate(xp, steps):
        seen.append({each["num_threads"] for each in threadpool_info() if each["internal_api"] == "openblas"})
        return 1e-3

    before, seen, rows = threads(), [], np.ones((128, 64), np.float32)
    trainers = [xpnn.Trainer(xpnn.MLP([64, 64], compile=False), "huber", xpnn.SGD(rate), 128) for _ in range(8)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda trainer: trainer.fit(rows, rows, 3), trainers))
    assert all(1 in counts or not counts for counts in seen)
    assert threads() == before


def test_ctrl_c_at_any_call_of_a_short_eager_run_leaves_blas_its_threads(request):
    net, rows = xpnn.MLP([64, 64], compile=False), np.ones((128, 64), np.float32)
    net.predict(rows)
    gc.disable()  # an error in one of its callbacks would be swallowed
    request.addfinalizer(gc.enable)

    def interrupt(frame, event, argument):
        if event == "call" and frame.f_back.f_code.co_filename.endswith("blas.py") and next(calls) == moment:
            raise KeyboardInterrupt

    with threadpool_limits(2, user_api="blas"):
        before = threadpool_info()
        for moment in itertools.count():
            calls = itertools.count()
            with contextlib.suppress(KeyboardInterrupt):
                sys.setprofile(interrupt)
                net.predict(rows)
            sys.setprofile(None)
            assert threadpool_info() == before
            if next(calls) <= moment:
                break
