"""Code for other processors: narrower x86 ones are run by masking features, and the rest are generated."""

import llvmlite.binding as llvm
import numpy as np
import pytest

import xpnn
from tests.engines.cpu.machines import RUNNABLE, X86, use_processor
from tests.engines.random_programs import BINARY, UNARY, assert_agree, run_random_function, run_random_network
from xpnn.engines.cpu.runtime import jit


class Everything(xpnn.ActivationFunction):
    """Each kind of elementwise work."""

    def forward(self, xp, Z):
        return sum(f(xp, Z) for f in UNARY) + sum(f(xp, Z, xp.floor(Z) + Z % 0.7) for f in BINARY)

    def derivative(self, xp, Z, A):
        return 0.01 * A


def train(**options):
    first = xpnn.Embedding(20, {0: 5}, size=3)
    layers = [first, xpnn.Dense(first.outputs, 70, Everything()), xpnn.Dropout(0.1), xpnn.Dense(70, 10)]
    net, rng = xpnn.Network(layers, seed=0, **options), np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 5, 50), rng.normal(size=(50, 19))])
    xpnn.Trainer(net, "cross_entropy", xpnn.SGD(1e-3, 0.9), batch_size=32).fit(X, rng.integers(0, 10, 50))
    return net.weights()


@pytest.mark.parametrize("name", X86)
def test_an_x86_processor_gives_the_eager_result(monkeypatch, name):
    if name not in RUNNABLE:
        pytest.skip(f"this processor has no {name}")
    use_processor(monkeypatch, X86[name])
    assert_agree(train(compile=True), train(compile=False))
    assert_agree(run_random_network(101, compile=True), run_random_network(101, compile=False))
    for seed in range(100, 104):
        assert_agree(run_random_function(seed, compile=True), run_random_function(seed, compile=False))


# How ELF, COFF and Mach-O files name their processor, by whether it is an x86.
HEADER_MARKS = {True: (b"\x3e\0", b"\x64\x86"), False: (b"\xb7\0", b"\x0c\0\0\x01")}


class Generated(Exception):  # noqa: N818
    """Carries machine code out of a fit, before it can be run."""


@pytest.mark.parametrize(
    ("triple", "features", "vectors"),
    [
        ("x86_64-unknown-linux-gnu", X86["avx512"], "<16 x float>"),
        ("x86_64-pc-windows-msvc", X86["avx2"], "<8 x float>"),
        ("aarch64-unknown-linux-gnu", {"neon"}, "<4 x float>"),
        ("arm64-apple-darwin", {"neon"}, "<4 x float>"),
    ],
    ids=["avx512", "windows", "arm-linux", "arm-macos"],
)
@pytest.mark.usefixtures("no_cached_code")
def test_code_is_generated_for_another_machine(monkeypatch, triple, features, vectors):
    def stop(library, objects):
        raise Generated(*objects.values())

    texts, machine_code = [], jit.machine_code
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    use_processor(monkeypatch, features, triple)
    monkeypatch.setattr(jit, "machine_code", lambda text, target: texts.append(text) or machine_code(text, target))
    monkeypatch.setattr(jit.Library, "link", stop)
    with pytest.raises(Generated) as caught:
        train(compile=True)
    assert vectors in "".join(texts)
    for code in caught.value.args:
        assert any(mark in code[:20] for mark in HEADER_MARKS[triple.startswith("x86")])
