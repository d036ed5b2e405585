"""Test and time xpnn on the GPU of this Linux machine, in under 9 minutes.

It runs from a checkout, installs nothing and downloads nothing. What it finds goes into report.md as it goes, and the
whole output of each step into a file beside that.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BENCHMARK = "examples/benchmarks/gpu.py"
NEEDED = "cupy numpy scipy array_api_compat platformdirs safetensors threadpoolctl tqdm"
NEEDED_BY_TESTS = "pytest pytest_timeout xdist hypothesis"
OLDEST_PYTEST = 9  # earlier ones ignore the settings in pyproject.toml
# The rest of that folder follows these.
MOST_TELLING = ("compiling", "on_gpu", "verify", "long_sums", "dlpack", "kernels")

# Each step must end by this share of the time, so one that ends early leaves more to the next.
END_OF_PROBES, END_OF_ENGINE_TESTS, END_OF_BENCHMARK = 0.1, 0.4, 0.9
SECONDS_PER_TEST = 60
SECONDS_TO_WIND_UP = 5  # between Ctrl-C, on which pytest prints its failures, and the kill
MOST_WORKERS = 8  # each has a CUDA context of its own

DESCRIBE = """
import platform, cupy, numpy
gpu = cupy.cuda.Device()
name = cupy.cuda.runtime.getDeviceProperties(gpu.id)["name"].decode()
print(f"{name}, sm_{gpu.compute_capability}, {gpu.attributes['MultiProcessorCount']} multiprocessors")
print("Driver for CUDA", cupy.cuda.runtime.driverGetVersion(), "and NVRTC %d.%d" % cupy.cuda.nvrtc.getVersion())
print("Python", platform.python_version(), "with CuPy", cupy.__version__, "and NumPy", numpy.__version__)
"""
PEER_PROBES = {
    ("torch eager", "torch graph"): "import torch; torch.zeros(1, device='cuda')",
    ("jax",): "import jax, optax; jax.devices('gpu')",
}
ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)])),
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


class Check:
    """Runs steps against one clock, and writes the report."""

    def __init__(self, folder, seconds):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.seconds, self.start = folder, seconds, time.monotonic()
        (folder / "report.md").write_text("")

    def say(self, text):
        print(text, flush=True)
        with (self.folder / "report.md").open("a", encoding="utf-8") as report:
            print(text, file=report)

    def run(self, name, arguments, end, on_line):
        """Python's exit status, or None if it ran out of time. Its lines go to NAME.log, and to `on_line`."""
        deadline, log = self.start + end * self.seconds, self.folder / f"{name}.log"
        with log.open("w") as written, log.open(encoding="utf-8", errors="replace") as read:
            options = {"cwd": ROOT, "env": os.environ | ENVIRONMENT, "stdout": written, "stderr": written}
            job = subprocess.Popen([sys.executable, *arguments], process_group=0, **options)
            status, unfinished = None, ""
            try:
                while status is None and time.monotonic() < deadline - SECONDS_TO_WIND_UP:
                    time.sleep(0.1)
                    status = job.poll()
                    *lines, unfinished = (unfinished + read.read()).split("\n")
                    for line in lines:
                        on_line(line)
                job.send_signal(signal.SIGINT)  # which does nothing to one that has ended
                with contextlib.suppress(subprocess.TimeoutExpired):
                    job.wait(SECONDS_TO_WIND_UP)
            finally:  # a process whose kernel hangs would hold the GPU through all later steps
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(job.pid, signal.SIGKILL)
                job.wait()
        return status

    def test(self, title, name, paths, end):
        """The exit status of pytest, which is 1 if a test failed before the time ran out."""
        outcomes = Counter()

        def count(line):
            if found := re.match(r"\[gw\d+\] \[.*?\] (\w+) (.*\S)", line):
                outcomes[found[1].lower()] += 1
                if found[1] in ("FAILED", "ERROR"):
                    self.say(f"- {found[1]} `{found[2]}`")
            elif found := re.match(r"ERROR ([^\s:]+\.py)( |$)", line):
                self.say(f"- `{found[1]}` could not be imported")

        self.say(f"\n## {title}\n")
        workers = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
        in_order = (f"--numprocesses={workers}", "--maxschedchunk=1", "--max-worker-restart=100")
        # Only a thread can end a test that waits for the GPU. It takes the worker with it, and xdist starts another.
        limited = (f"--timeout={SECONDS_PER_TEST}", "--timeout-method=thread")
        pytest = ("-m", "pytest", "--backend=cupy", "-v", "--tb=short", "--continue-on-collection-errors")
        status = self.run(name, [*pytest, "-p", "tests.skip_missing", *in_order, *limited, *paths], end, count)
        counts = ", ".join(f"{number} {outcome}" for outcome, number in outcomes.items()) or "No test ended"
        self.say(f"\n{counts}. {self.ending(name, status)}")
        return 1 if outcomes["failed"] or outcomes["error"] else status

    def benchmark(self):
        self.say("\n## Speed\n")
        peers = []
        for names, probe in PEER_PROBES.items():
            if self.run("peers", ["-c", probe], END_OF_BENCHMARK, lambda line: None) == 0:
                peers += names
            else:
                self.say(f"Left out, as not installed for this GPU: {', '.join(names)}.")
        status = self.time("benchmark", peers)
        if status and peers:  # the script survives a peer's exception, but not its crash
            self.say("\nOnce more, without the peers:\n")
            status = self.time("benchmark-alone", [])
        return status

    def time(self, name, peers):
        arguments = (BENCHMARK, "--rounds=3", f"--json={self.folder / name}.json", "--peers", *peers)
        status = self.run(name, arguments, END_OF_BENCHMARK, self.say)
        self.say(f"\n{self.ending(name, status)}")
        return status

    def ending(self, name, status):
        how = {None: "ran out of time", 0: "ended well"}.get(status, f"failed with the status {status}")
        return f"This step {how}, {time.monotonic() - self.start:.0f} s after the start. See {name}.log."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "build/gpu-report", help="default: build/gpu-report")
    parser.add_argument("--minutes", type=float, default=8.5, help="the time for all steps (default: 8.5)")
    args = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # in the background, the steps would ignore it

    check = Check(args.output.resolve(), 60 * args.minutes)
    check.say("# xpnn on a GPU\n")
    if missing := [name for name in f"{NEEDED} {NEEDED_BY_TESTS}".split() if not importlib.util.find_spec(name)]:
        check.say(f"These modules are missing: {', '.join(missing)}. docs/gpu.md says how to install them.")
        return 2
    version = importlib.metadata.version("pytest")
    if int(version.partition(".")[0]) < OLDEST_PYTEST:
        check.say(f'This is pytest {version}. Run: pip install "pytest>={OLDEST_PYTEST}"')
        return 2
    if check.run("machine", ["-c", DESCRIBE], END_OF_PROBES, check.say) != 0:
        check.say("\nCuPy could not use a GPU.")
        return 2

    folder = "tests/engines/cuda"
    files = [f"test_{name}.py" for name in MOST_TELLING] + sorted(path.name for path in ROOT.glob(f"{folder}/test_*"))
    paths = [f"{folder}/{name}" for name in dict.fromkeys(files)]
    statuses = [check.test("The CUDA engine's tests", "engine-tests", paths, END_OF_ENGINE_TESTS), check.benchmark()]
    others = check.test("Other tests, for as long as the time lasts", "other-tests", [f"--ignore={folder}"], 1)
    return int(statuses != [0, 0] or bool(others))


if __name__ == "__main__":
    sys.exit(main())
