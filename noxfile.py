"""The project's tasks. Plain `nox` runs the tests and the linters, and `nox --list` shows the rest."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.reuse_venv = "yes"

ROOT = Path(__file__).parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
BENCHMARKS = ROOT / "examples/benchmarks"
TESTED_EXTRAS = "sklearn,plot,onnx"

# A pass through the math, the compiler, training, files and exports that takes under a minute on two cores.
QUICK_TESTS = [
    *("tests/test_textbook.py", "tests/nn", "tests/compiler", "tests/network", "tests/serialization", "tests/export"),
    *("tests/engines/test_agreement.py", "tests/training/test_trainer.py"),
    "--ignore=tests/nn/test_derived_mpi.py",
    "--deselect=tests/compiler/test_derivatives.py::test_both_modes_and_second_derivatives_of_a_random_graph",
]

# The tests that lean most on other packages.
LOWEST_TESTS = [
    *("tests/test_optional.py", "tests/test_backend.py", "tests/test_checks.py", "tests/test_system.py"),
    *("tests/serialization", "tests/plot", "tests/export/test_onnx.py", "tests/data", "tests/files"),
    *("tests/training/test_trainer.py", "tests/training/test_callbacks.py", "tests/estimators"),
    "--ignore=tests/estimators/mlp/test_agreement.py",  # the oldest scikit-learn's own MLP lacks what it compares
    # That scikit-learn does not see the column names of Polars 2.
    "--deselect=tests/estimators/mlp/test_estimators.py::test_feature_names_are_checked_and_raise_no_false_warning",
]

# What CI has time for on the simulated GPU, by the version of CUDA.
SIMULATED_GPU_TESTS = {
    "12": ["tests/engines/cuda/test_compiling.py", "tests/engines/cuda/test_kernels.py"],
    "13": [
        *("tests/engines/cuda", "tests/estimators", "tests/network", "tests/data"),
        *("tests/training/test_trainer.py", "tests/training/test_safety.py", "tests/training/test_checkpoint.py"),
        "tests/training/test_waits.py",
        "tests/engines/test_generated_code.py",
        "tests/compiler/test_derivatives.py::test_derivatives_nest_to_any_order_and_mix_inputs",
        "tests/training/test_objective.py::test_a_residual_and_its_gradients_match_finite_differences",
    ],
}

# The rest of the suite has shown its results on PyTorch's CPU. These go through all that a device could refuse.
WITHOUT_FLOAT64_TESTS = [
    *("tests/test_torch.py", "tests/test_backend.py", "tests/test_checks.py", "tests/engines/test_indices.py"),
    *("tests/training/test_trainer.py", "tests/training/test_metrics.py"),
    "tests/engines/test_agreement.py::test_a_random_network",
    "tests/estimators/mlp/test_agreement.py::test_float32_stays_float32",
]

TRAIN_XOR = """
import importlib.resources, sys, xpnn

assert xpnn.__file__.startswith(sys.prefix), xpnn.__file__
assert (importlib.resources.files("xpnn") / "py.typed").is_file()
X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
net = xpnn.MLP([2, 16, 2], output_activation="softmax", compile=True, seed=0)
xpnn.Trainer(net, loss="cross_entropy", optimizer=xpnn.Adam(0.05), batch_size=4, seed=0).fit(X, y, epochs=200)
assert net.predict(X).argmax(axis=1).tolist() == y
print("Learned XOR with", xpnn.__file__)
"""


def install(session, extras, *groups):
    """Install the checkout with some of its extras, and dependency groups."""
    requirements = nox.project.dependency_groups(PROJECT, *groups)
    # Most of what is installed is never imported, and compiling it all doubles the wait.
    session.install("--no-compile", "-e", f".[{extras}]" if extras else ".", *requirements)


def pytest(session, *arguments):
    session.run("pytest", "-n", "auto", *arguments, *session.posargs)


def on_simulated_gpu(session, cuda, *paths):
    if sys.platform != "linux":
        session.skip("needs Linux")
    if cuda == "12":  # only the kernels are tested there
        install(session, "", "test", "simulated-cuda12")
    else:
        install(session, TESTED_EXTRAS, "test", "interop", "cluster", "simulated-cuda13")
    session.run(
        *("python", "-m", "tests.engines.cuda.simulator"),
        *("-m", "pytest", "-n", "auto", "--backend", "cupy", *paths, *session.posargs),
        env={"XPNN_SIMULATED_GPU": {"12": "75", "13": "90"}[cuda]},  # a T4 and an H100
    )


def cuda_extra():
    """The extra that suits this machine's NVIDIA driver, or None without a GPU."""
    if not shutil.which("nvidia-smi"):
        return None
    report = subprocess.run(["nvidia-smi"], capture_output=True, text=True, check=False)
    version = re.search(r"CUDA[\w ]* Version: *(\d+)", report.stdout)
    if report.returncode or not version:
        return None
    return "cuda13" if int(version[1]) >= 13 else "cuda12"


@nox.session
@nox.parametrize("backend", ["numpy", "array-api-strict", "cupy"])
def tests(session, backend):
    """Run the tests on one back end. Arguments after `--` go to pytest."""
    extras = TESTED_EXTRAS
    if backend == "cupy":
        extras += "," + (cuda_extra() or session.skip("nvidia-smi finds no GPU"))
    install(session, extras, "test", "interop", "cluster")
    pytest(session, "--backend", backend)


@nox.session
def torch(session):
    """Run the tests on PyTorch's CPU, and the most telling ones on a device that refuses float64."""
    # pip's configuration may name a wheel for the CPU, and uv would not read it.
    session.install("pip")
    session.run_install("python", "-m", "pip", "install", "--no-compile", "torch==2.13.0", silent=True)
    install(session, TESTED_EXTRAS, "test", "interop")
    session.env["OMP_NUM_THREADS"] = "1"  # pytest has a process on each core already
    pytest(session, "--backend", "torch")
    pytest(session, "--backend", "torch-without-float64", *WITHOUT_FLOAT64_TESTS)


@nox.session
def lint(session):
    """Check style, formatting, types and the direction of imports."""
    install(session, f"{TESTED_EXTRAS},mpi", "lint")  # mypy reads the types of the extras
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session(default=False)
def quick(session):
    """Run the core of the tests, in under a minute. Arguments after `--` go to pytest."""
    install(session, TESTED_EXTRAS, "test", "interop")
    pytest(session, *QUICK_TESTS)


@nox.session(default=False)
def coverage(session):
    """Run the tests on NumPy, and report what they miss in build/coverage. Arguments after `--` go to pytest."""
    install(session, TESTED_EXTRAS, "test", "interop", "cluster", "coverage")
    pytest(session, "--cov", "--cov-report=term", "--cov-report=html")


@nox.session(default=False)
def docs(session):
    """Build the site in build/docs, with warnings as errors."""
    install(session, TESTED_EXTRAS, "docs")
    # Without a fresh environment, a second build would not repeat the warnings of the first.
    session.run("sphinx-build", "-W", "--keep-going", "--fresh-env", "docs", "build/docs", *session.posargs)


@nox.session(python="3.11", default=False, reuse_venv=False)  # what is installed already would not be lowered
def lowest(session):
    """Test with the oldest Python and the lowest versions of the dependencies that pyproject.toml allows."""
    session.install("uv")
    uv_pip = ("uv", "pip", "install", "--python", session.virtualenv.location)
    session.run_install(*uv_pip, "--resolution", "lowest-direct", "-e", f".[{TESTED_EXTRAS}]")
    # The tests' own tools may be new, but must not raise what is being tested.
    pins = Path(session.create_tmp()) / "pins.txt"
    pins.write_text(session.run("uv", "pip", "freeze", "--quiet", "--exclude-editable", silent=True))
    session.run_install(*uv_pip, "--constraints", pins, "--group", "test", "--group", "interop", silent=True)
    # Old packages make calls that their own, newer dependencies have deprecated.
    pytest(session, "-W", "ignore::DeprecationWarning", *LOWEST_TESTS)


@nox.session(name="sklearn-tests", default=False)
def sklearn_tests(session):
    """Run the MLP tests that scikit-learn installs, with our estimators swapped in."""
    install(session, "sklearn", "test", "interop")
    session.install("scikit-learn==1.9.*")  # each release's tests follow its own MLP
    session.run(
        *("pytest", "-p", "tests.estimators.swap_in", "-o", "filterwarnings=ignore"),
        *("--pyargs", "sklearn.neural_network.tests.test_mlp", *session.posargs),
        env={"XPNN_CACHE": session.create_tmp()},
    )


@nox.session(name="oldest-llvmlite", default=False)
def oldest_llvmlite(session):
    """Test the CPU engine beside numba 0.61, which holds its users to the oldest llvmlite allowed."""
    tools = nox.project.dependency_groups(PROJECT, "test")
    session.install("--no-compile", "-e", ".", "numba==0.61.2", *tools)  # in one call, which fails if their pins clash
    pytest(session, "tests/engines/cpu")


@nox.session(name="oldest-onnxruntime", default=False)
def oldest_onnxruntime(session):
    """Run every ONNX export in the oldest ONNX Runtime that we support, which has wheels up to Python 3.13."""
    install(session, TESTED_EXTRAS, "test")
    session.install("--no-compile", "onnxruntime==1.20.0", "polars", "pyarrow")
    pytest(session, "-k", "onnx", "tests/export", "tests/nn/test_parallel.py", "tests/estimators/tabular")


@nox.session(name="newest-python", python="3.15", default=False)
def newest_python(session):
    """Test the compiler and the CPU engine on the newest Python. Native code reads the layout of its objects."""
    install(session, "", "test")
    session.install("--no-compile", "pandas")  # the tests of the special functions borrow from those of the C export
    pytest(session, "tests/compiler", "tests/engines/cpu", "tests/engines/test_agreement.py")


@nox.session(default=False)
def arm(session):
    """Test the CPU engine on an emulated Arm. Needs micromamba, and Debian's qemu-user and libc6-arm64-cross."""
    prefix = Path(session.create_tmp()).resolve() / "python"
    python = prefix / "bin/emulated"
    if not python.exists():
        conda = ("--prefix", prefix, "--platform", "linux-aarch64", "--channel", "conda-forge", "python=3.12")
        session.run("micromamba", "create", "--yes", *conda, external=True, silent=True)
        # With -0, Python takes this script for its executable, so the processes that tests start are emulated too.
        qemu = "qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu neoverse-n1"
        python.write_text(f'#!/bin/sh\nexec {qemu} -0 "$0" "$(dirname "$0")/python" "$@"\n')
        python.chmod(0o755)
    session.install("uv")
    session.run(
        *("uv", "pip", "install", "--python-platform", "aarch64-manylinux_2_28", "--python-version", "3.12"),
        *("--target", prefix / "lib/python3.12/site-packages", "-r", "pyproject.toml", "--group", "test"),
        silent=True,
    )
    longer_limits = ("-o", "timeout=1800", "-o", "faulthandler_timeout=1830")
    chosen = session.posargs or ["tests/engines/cpu"]
    session.run(python, "-m", "pytest", "-n", "auto", *longer_limits, *chosen, external=True)


@nox.session(name="simulated-gpu", default=False)
def simulated_gpu(session):
    """Run the tests on the real CuPy, over a simulated GPU. Arguments after `--` go to pytest."""
    on_simulated_gpu(session, "13")


@nox.session(name="simulated-gpu-quick", default=False)
@nox.parametrize("cuda", list(SIMULATED_GPU_TESTS))
def simulated_gpu_quick(session, cuda):
    """Run the most telling tests on the simulated GPU, with CUDA 13 or with the oldest NVRTC that CuPy supports."""
    on_simulated_gpu(session, cuda, *SIMULATED_GPU_TESTS[cuda])


@nox.session(default=False, venv_backend="virtualenv")
def package(session):
    """Train a network outside the checkout, from a built wheel and then from the last commit as a git URL."""
    scratch = Path(session.create_tmp()).resolve()
    shutil.rmtree(scratch)
    session.install("build")
    session.run("python", "-m", "build", "--outdir", scratch, silent=True)
    (wheel,) = scratch.glob("*.whl")
    session.chdir(scratch)
    for source in (str(wheel), f"git+{ROOT.resolve().as_uri()}"):
        session.run("python", "-m", "pip", "uninstall", "--yes", "xpnn", silent=True)
        session.install("--no-compile", source)
        session.run("python", "-I", "-c", TRAIN_XOR, log=False)


@nox.session(default=False)
def dist(session):
    """Build the sdist and the wheel in dist/. `nox -s dist -- TAG` first checks that TAG is this release's."""
    version = runpy.run_path(ROOT / "xpnn/version.py")["__version__"]
    for tag in session.posargs:
        if tag != f"v{version}":
            session.error(f"The tag is {tag}, but xpnn/version.py asks for v{version}")
        heading = re.search(r"(?m)^## .*", (ROOT / "CHANGELOG.md").read_text("utf-8"))[0]
        if not re.fullmatch(rf"## {re.escape(version)} \(\d+-\d+-\d+\)", heading):
            session.error(f"CHANGELOG.md begins with `{heading}`, and not with `## {version} (YYYY-MM-DD)`")
    shutil.rmtree(ROOT / "dist", ignore_errors=True)
    session.install("build", "twine")
    session.run("python", "-m", "build", silent=True)
    session.run("twine", "check", "--strict", *sorted(ROOT.glob("dist/*")))


@nox.session(default=False)
def demo(session):
    """Learn to read handwritten digits."""
    install(session, "sklearn")
    session.run("python", "examples/digits.py")


@nox.session(default=False)
def bench(session):
    """Run a script of examples/benchmarks, by default cpu: `nox -s bench -- inference predict`. Each takes --help."""
    names_script = session.posargs and not session.posargs[0].startswith("-")
    name, *arguments = session.posargs if names_script else ["cpu", *session.posargs]
    scripts = {path.stem: path for path in BENCHMARKS.glob("*.py") if '"__main__"' in path.read_text("utf-8")}
    script = scripts.get(Path(name).stem) or session.error(f"{name} is none of {', '.join(sorted(scripts))}")
    install(session, TESTED_EXTRAS, "bench", "interop", "cluster")
    # Such a variable can hold OpenBLAS to one thread or to old kernels, which would handicap scikit-learn.
    unset = {name: None for name in os.environ if name.startswith("OPENBLAS_")}
    session.run("python", script, *arguments, env=unset)
