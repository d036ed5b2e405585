"""Generated exp, log and their relatives are within a few ulps, and right at 0, infinity and NaN."""

import numpy as np
import pytest

from tests.engines.cpu.machines import RUNNABLE, X86, use_processor
from xpnn.backend import Backend
from xpnn.engines.options import Options
from xpnn.engines.running import Runner

FUNCTIONS = ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")
MOST_ULPS = 4


def arguments(dtype):
    """Numbers of every size and sign, and those close to where a function has a zero or its formula changes."""
    rng, form = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.exp2(rng.uniform(form.minexp, form.maxexp - 1, 10_000))
    edges = np.log(np.array([form.max, form.tiny], np.float64))
    landmarks = np.concatenate([[1, 2**0.5, 0.5**0.5, np.log(2) / 2], edges, np.arange(1, 3000) * np.pi / 2])
    near = landmarks[:, None] * (1 + float(form.eps) * np.arange(-3, 4))
    spread = [rng.uniform(0, limit, 10_000) for limit in (1, 2, 25, 1.1 * edges[0], 5000)]
    x = np.concatenate([sizes, near.ravel(), *spread, [0, np.inf, np.nan, form.max, form.tiny]]).astype(dtype)
    return np.concatenate([x, -x])


@pytest.fixture(
    scope="module", params=[(dtype, cpu) for dtype in ("float32", "float64") for cpu in ("host", "sse2")], ids="-".join
)
def computed(request):
    """The arguments, and each function of them. SSE2 stands for the processors that cannot fuse a product and a sum."""
    dtype, cpu = request.param

    def function(xp, state, batch):
        return {}, {name: getattr(xp, name)(batch["x"]) for name in FUNCTIONS}

    x = arguments(dtype)
    with pytest.MonkeyPatch.context() as monkeypatch:
        if cpu != "host":
            use_processor(monkeypatch, X86[cpu] if cpu in RUNNABLE else pytest.skip(f"this processor has no {cpu}"))
        outputs, _ = Runner(function, {}, Options(Backend(), compile=True)).run({"x": x[:, None]}, len(x))
    return x, {name: output[:, 0] for name, output in outputs.items()}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(computed, name):
    x, actual, form = computed[0], computed[1][name], np.finfo(computed[0].dtype)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
        rounded = exact.astype(x.dtype)
        is_ordinary = np.isfinite(rounded) & (np.abs(rounded) >= form.tiny)
        ulps = np.where(is_ordinary, np.abs(actual - exact) / np.spacing(np.abs(rounded) / 2) / 2, 0)
    worst = np.argmax(ulps)
    assert ulps[worst] <= MOST_ULPS, f"{name}({x[worst]!r}) is {actual[worst]!r}, not {rounded[worst]!r}"
    # What is subnormal may be flushed to zero.
    np.testing.assert_allclose(actual[~is_ordinary], rounded[~is_ordinary], rtol=0, atol=form.tiny)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values_are_exact(computed, name):
    x, actual = computed[0], computed[1][name]
    special = (x == 0) | ~np.isfinite(x)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(actual[special], getattr(np, name)(x[special]), strict=True)
        np.testing.assert_array_equal(1 / actual[x == 0], 1 / getattr(np, name)(x[x == 0]))  # the sign of a zero
