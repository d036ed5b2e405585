"""precision="bf16" on the CPU. Where the host lacks the instructions, stand-ins follow their definitions."""

import llvmlite.binding as llvm
import numpy as np
import pytest

import xpnn
from tests.engines.cpu.machines import (
    AVX2,
    HOST,
    X86,
    sharing_small_work,
    use_processor,
    use_threads,
    use_vectors,
)
from xpnn.engines.cpu.codegen.values import joined
from xpnn.engines.cpu.matmul import bfloat16
from xpnn.engines.cpu.runtime import jit


@pytest.fixture
def has_bfloat16(monkeypatch):
    def add_products(sums, a, b):
        a, b = (x.bits_as(x.type.of("uint32")) for x in (a, b))
        upper, lower = (
            [half(x).bits_as(sums.type) for x in (a, b)] for half in (lambda x: x & 0xFFFF0000, lambda x: x << 16)
        )
        return sums + upper[0] * upper[1] + lower[0] * lower[1]

    def convert(first, second):
        both = joined([first, second])
        bits = both.bits_as(both.type.of("uint32"))
        return (both.differs(both).select(0x7FFF0000, bits + 0x7FFF + (bits >> 16 & 1)) >> 16).cast("uint16")

    if "avx512bf16" not in HOST.features:
        use_vectors(monkeypatch, 64)
        monkeypatch.setattr(bfloat16, "require", lambda target: None)
        monkeypatch.setattr(bfloat16, "add_products", add_products)
        monkeypatch.setattr(bfloat16, "rounded", convert)


def rounded(x):
    """To 8 significant bits, with ties to even."""
    fraction, exponent = np.frexp(np.asarray(x, np.float32).astype(np.float64))
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


@pytest.mark.usefixtures("has_bfloat16")
@pytest.mark.parametrize(
    ("widths", "examples"), [([7, 3, 2], 5), ([33, 70, 17], 67), ([2101, 5, 3], 9), ([3, 4, 2], 2101)]
)
def test_products_take_rounded_operands_and_sum_in_float32(widths, examples):
    # Small whole numbers times 1 + 2⁻¹⁰ round to whole numbers, so every sum is exact and the answer has no slack.
    rng = np.random.default_rng(0)
    shapes = [(widths[1], widths[0]), (widths[2], widths[1]), (examples, widths[0]), (examples, widths[2])]
    W0, W1, X, y = (rng.integers(-2, 3, shape) * (1 + 2.0**-10) for shape in shapes)
    net = xpnn.MLP(widths, "identity", precision="bf16")
    net.set_weights({"0.W": W0, "1.W": W1})

    H = rounded(W0) @ rounded(X.T)
    A = rounded(W1) @ rounded(H)
    np.testing.assert_array_equal(net.predict(X), A.T)

    dA = (A - y.T).astype(np.float32) * np.float32(1 / examples)
    dH = rounded(W1.T) @ rounded(dA)
    grads = xpnn.Trainer(net, "squared_error").gradients(X, y)
    for name, expected in {"1.W": rounded(dA) @ rounded(H.T), "0.W": rounded(dH) @ rounded(X)}.items():
        np.testing.assert_allclose(grads[name], expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.usefixtures("has_bfloat16")
def test_training_follows_float32_and_any_number_of_threads_gives_the_same_bits(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(301, 91))
    y = X[:, :3].argmax(axis=1)

    def losses(precision, threads):
        use_threads(monkeypatch, threads)
        net = xpnn.MLP([91, 45, 3], precision=precision, compile=True, seed=0)
        return xpnn.Trainer(net, "cross_entropy", batch_size=15).fit(X, y, epochs=5)["loss"]

    with sharing_small_work(parts=2):
        assert losses("bf16", 1) == losses("bf16", 2) != losses("full", 1)
        np.testing.assert_allclose(losses("bf16", 1), losses("full", 1), rtol=0.01)


@pytest.mark.skipif(not HOST.is_x86, reason="it generates x86 code")
@pytest.mark.usefixtures("no_cached_code")
def test_the_real_instructions_are_generated(monkeypatch):
    def stop(library, objects):
        raise InterruptedError(b"".join(objects.values()).decode())

    use_processor(monkeypatch, X86["avx512"] | {"avx512bf16"})
    monkeypatch.setattr(
        llvm.TargetMachine, "emit_object", lambda machine, module: machine.emit_assembly(module).encode()
    )
    monkeypatch.setattr(jit.Library, "link", stop)
    with pytest.raises(InterruptedError, match="vdpbf16ps") as assembly:
        xpnn.MLP([4, 3], precision="bf16").predict(np.ones((2, 4)))
    assembly.match("vcvtne2ps2bf16")


def test_a_processor_without_it_gets_a_clear_error(monkeypatch):
    use_processor(monkeypatch, AVX2)
    with pytest.raises(xpnn.CompileError, match="AVX-512 BF16"):
        xpnn.MLP([4, 3], precision="bf16").predict(np.ones((2, 4)))


@pytest.mark.usefixtures("has_bfloat16")
def test_rounding_keeps_a_nan_whose_bits_are_all_set():
    X = np.ones((5, 4), np.float32)
    X.view(np.uint32)[3, 2] = 0x7FFFFFFF
    with pytest.raises(ValueError, match=r"NaN \(row 3, column 2"):
        xpnn.MLP([4, 3, 2], precision="bf16").predict(X)
