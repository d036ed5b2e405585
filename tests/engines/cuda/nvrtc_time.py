"""Print the CPU seconds that NVRTC takes for xpnn's programs in a first fit. The kernels are compiled, but not run.

python -m tests.engines.cuda.simulator -m tests.engines.cuda.nvrtc_time tabular --processors 132
"""

import argparse
import os
import time

import cupy
import numpy as np
from cupy_backends.cuda.libs import nvrtc

import xpnn
from tests.engines.cuda import simulator
from xpnn.engines.cuda import cublas, gpu, verify


def tabular():
    X = np.random.default_rng(0).normal(size=(8000, 16))
    xpnn.TabularRegressor(backend="cupy", random_state=0).fit(X, X[:, 0] * X[:, 1] + np.sin(X[:, 2]))


def mnist():
    X, y = np.random.default_rng(0).random((60_000, 784), np.float32), np.arange(60_000) % 10
    xpnn.Trainer(xpnn.MLP([784, 128, 10], backend="cupy"), "cross_entropy", batch_size=64).fit(X, y)


def run_no_kernels():
    """The simulator would take hours over them. Their outputs are 0."""
    build, load = simulator.build, gpu.kernel
    kernels = build.kernels

    def empty_kernels(source):
        return "".join(f'extern "C" __global__ void {name}() {{}}' for name in build.KERNEL_NAME.findall(source))

    def load_only(*arguments, **options):
        load(*arguments, **options)
        return lambda *arguments: None

    build.kernels = lambda source: kernels(source if build.is_cupys(source) else empty_kernels(source))
    gpu.kernel, gpu.empty = load_only, cupy.zeros
    cublas.Cublas.multiply = verify._Comparison.complaint = lambda *arguments: None


def main():
    fits = {"tabular": tabular, "mnist": mnist}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fit", choices=fits)
    parser.add_argument("--processors", type=int, default=simulator.machine().processors, help="132 on an H100")
    args = parser.parse_args()
    simulator.machine().processors = args.processors
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
    run_no_kernels()
    seconds, compile_program = [], nvrtc.compileProgram

    def timed(program, options):
        start = time.thread_time()
        compile_program(program, options)
        seconds.append(time.thread_time() - start)

    nvrtc.compileProgram = timed
    fits[args.fit]()
    print(f"{sum(seconds):.1f} CPU seconds:", *(f"{each:.2f}" for each in seconds))  # noqa: T201


if __name__ == "__main__":
    main()
