"""The examples run as scripts, learn what they say, and draw it."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest

from tests.engines.cuda import simulator

EXAMPLES = Path(__file__).parents[1] / "examples"
many_steps = pytest.mark.skipif(simulator.is_attached(), reason="too much work for the simulated GPU")


@pytest.fixture
def run(backend_name, monkeypatch, tmp_path):
    """Run an example on the back end, check that it drew something, and give its variables.

    What runs is a copy, alone in a folder as a download would be, in which some constants have other values.
    """
    if backend_name == "array-api-strict":
        pytest.skip("an example cannot name this back end")
    script, picture = tmp_path / "example.py", tmp_path / "picture.png"
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: plt.savefig(picture))
    monkeypatch.setattr(sys, "argv", [str(script)])

    def run(name, draws=True, **constants):
        if backend_name == "torch" and name != "digits":
            pytest.skip("its many small steps take too long without a compiler")
        code = (EXAMPLES / f"{name}.py").read_text("utf-8")
        for constant, value in {"BACKEND": backend_name, **constants}.items():
            code, count = re.subn(f"(?m)^{constant} = .*", f"{constant} = {value!r}", code)
            assert count == 1
        script.write_text(code, "utf-8")
        example = SimpleNamespace(**runpy.run_path(str(script), run_name="__main__"))
        assert example.net.backend == backend_name
        if draws:
            assert np.mean(plt.imread(picture)[..., :3] < 0.9) > 0.01
        return example

    yield run
    plt.close("all")


def test_only_the_programs_without_a_notebook_read_a_command_line(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES.parent / "docs/_extensions")
    from site_gallery import PROGRAMS

    left_out = re.compile(r"(?s)# sphinx_gallery_start_ignore.*?# sphinx_gallery_end_ignore")
    notebooks = {path.stem: left_out.sub("", path.read_text("utf-8")) for path in EXAMPLES.glob("*.py")}
    assert {name for name, code in notebooks.items() if re.search("argparse|argv|__file__", code)} == PROGRAMS


def test_the_surface_rises_from_a_tenth_to_two_and_a_tenth(run, capsys):
    example = run("surface")
    assert "(1.5, -2) is 1.030834671" in capsys.readouterr().out
    assert example.ax.zz_dataLim.intervalx == pytest.approx([0.1, 2.1])


def test_the_last_activation_is_drawn_with_its_derivative(run):
    example = run("activations")
    (z, f), (_, slope) = (line.get_data() for line in example.ax.lines)
    np.testing.assert_allclose(f, z * np.tanh(np.log1p(np.exp(z))), atol=1e-5)
    np.testing.assert_allclose(slope, np.gradient(f, z), atol=1e-3)


def test_only_a_nonlinear_network_untangles_the_spiral(run):
    accuracy = run("spiral").accuracy
    assert accuracy["identity"] < 0.6
    assert accuracy["tanh"] > 0.97


def test_the_quantiles_have_their_share_of_unseen_points_below_them(run):
    example = run("quantile_bands")
    assert example.shares == pytest.approx(example.levels, abs=0.04)


def test_the_custom_layer_fits_the_chirp_compiled(run):
    assert run("custom_layer").errors["64 waves"] < 0.02


@many_steps
def test_burgers_equation_comes_near_its_exact_solution(run):
    example = run("burgers", EPOCHS=600)
    assert example.error < 2e-3
    assert example.solution[:, 0] == pytest.approx(-np.sin(np.pi * example.x[:, 0]))


@many_steps
def test_the_oscillators_damping_and_stiffness_are_recovered(run):
    example = run("inverse_problem", EPOCHS=3000)
    assert dict(example.trainer.learned) == pytest.approx(example.TRUTH, rel=0.1)


@many_steps
def test_slopes_more_than_halve_the_error_of_a_fit_to_ten_samples(run):
    errors = run("values_and_slopes").errors
    assert errors["Values and slopes"] < errors["Values"] / 2


@pytest.mark.usefixtures("mnist")
def test_the_vae_explains_digits_better_than_independent_pixels_do(run):
    example = run("vae", EPOCHS=1)
    p = np.clip(example.X.mean(axis=0), 1e-6, 1)
    entropy = -np.sum(p * np.log(p) + (1 - p) * np.log1p(-p))
    assert example.history["loss"][-1] < 0.95 * entropy


def test_the_small_digits_are_learned(run):
    assert run("digits", draws=False).accuracy > 0.96


@pytest.mark.usefixtures("mnist")
def test_ones_and_sevens_follow_the_published_curve(run):
    accuracies = np.take(run("ones_and_sevens").accuracies, [0, 9, 49, 99, 149, 199])
    assert accuracies == pytest.approx([0.417, 0.462, 0.810, 0.946, 0.953, 0.978])


@pytest.mark.usefixtures("mnist")
def test_the_autoencoder_beats_principal_components_and_its_half_decodes(run):
    example = run("autoencoder")
    variances = np.linalg.eigvalsh(np.cov(example.X_test.T))
    assert example.explained > variances[-16:].sum() / variances.sum() + 0.15
    np.testing.assert_allclose(example.decoder.predict(example.codes[:50]), example.restored[:50], atol=1e-4)


@pytest.mark.usefixtures("mnist")
def test_mnist_reaches_98_and_a_half_percent_compiled(run):
    example = run("mnist")
    assert example.trainer.compiled
    assert example.accuracy >= 0.985
