"""The share of the cores' peak of fused multiply-adds that training reaches, and what precision="bf16" adds.

With ReLU, products skip their zeros but are counted whole, so that share can pass 100%. Leaky ReLU leaves no zeros, and
shows what the processor really does.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from itertools import product
from operator import add

import numpy as np
import report
from cases import CASES, Case
from contenders import with_xpnn
from timing import race

import xpnn
from xpnn.engines.cpu import target
from xpnn.engines.cpu.codegen.ir import Function, Variable
from xpnn.engines.cpu.runtime import jit
from xpnn.system import thread_limit

ITERATIONS = 20_000_000  # a few hundredths of a second
MNIST_EPOCHS = 10


def peak_loop(threads: int) -> tuple[Callable[[], object], int]:
    """A call that does nothing but multiply and add in registers on every thread, and its number of operations."""
    host = target.host()
    lanes, chains = host.vector_bytes // 4, host.registers - 4  # enough chains that none waits for its last result
    code = Function(host)
    memory = code.pointer("float32")
    a, b = memory.load(lanes), (memory + 1).load(lanes)
    sums = [Variable((memory + 2 + chain).load(lanes)) for chain in range(chains)]
    with code.loop(0, ITERATIONS):
        for total in sums:
            total.value = total.value * a + b
    memory.store(reduce(add, (total.value for total in sums)))
    function, library = code.define("spin"), jit.Library(host)
    library.link({function.name: jit.machine_code(function.module, host)})
    spin = library.function(function.name, None, ctypes.c_void_p)

    def work(_: int) -> None:
        numbers = np.full(2 + chains + lanes, 0.5, np.float32)
        spin(numbers.ctypes.data)

    pool = ThreadPoolExecutor(threads)
    return lambda: list(pool.map(work, range(threads))), 2 * lanes * chains * ITERATIONS * threads


def step_operations(case: Case) -> int:
    """Those of the matrix products alone: each layer has three, but for the first, which passes no gradient back."""
    sizes = [inputs * outputs for inputs, outputs in case.matrices]
    return 2 * case.batch * (3 * sum(sizes) - sizes[0])


def why_no_bfloat16() -> str | None:
    try:
        xpnn.MLP([2, 2], precision="bf16").predict(np.zeros((1, 2)))
    except xpnn.CompileError as error:
        return str(error)
    return None


def mnist_accuracy(precision: str) -> float:
    (X, y), held_out = xpnn.datasets.mnist()
    net = xpnn.MLP(CASES["medium"].widths, precision=precision, seed=0)
    rate = xpnn.schedules.Cosine(1e-3, steps=MNIST_EPOCHS * len(X) // CASES["medium"].batch)
    trainer = xpnn.Trainer(net, "cross_entropy", xpnn.Adam(rate), CASES["medium"].batch)
    trainer.fit(X, y, MNIST_EPOCHS, progress=False)
    return trainer.evaluate(*held_out, metrics=["accuracy"])["accuracy"]


def main() -> None:
    parser = report.command_line(__doc__, rounds=7)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["medium", "wide"], help="default: medium, wide")
    parser.add_argument("--mnist", action="store_true", help="also compare the precisions' accuracy on MNIST")
    args = parser.parse_args()
    refusal, (spin, spin_operations) = why_no_bfloat16(), peak_loop(thread_limit())
    precisions = ["full"] if refusal else ["full", "bf16"]

    def prepare(precision, case, X, y):
        return with_xpnn.prepare(case, X, y, precision=precision)

    print(*report.machine(["xpnn"]).values(), sep="\n")
    print(f"Training counts only its matrix products, and is the median of {args.rounds} rounds.")
    print(f"The peak is float32's on {thread_limit()} threads, and the best of the same rounds.\n")
    names = "Case", "Activation", "Precision", "µs per step", "GFLOP/s", "Peak", "Share", "Over full"
    print(report.heading(*names), flush=True)
    for name, (activation, variant) in product(args.cases, {"relu": "plain", "leaky_relu": "leaky_relu"}.items()):
        case = replace(CASES[name], variant=variant)
        timings = race(case, precisions, args.rounds, prepare, beside={"peak": spin})
        peak = spin_operations / (1e3 * min(timings["peak"].rounds) * case.epochs * case.steps)
        for precision in precisions:
            microseconds = timings[precision].microseconds
            speed, gain = step_operations(case) / (1e3 * microseconds), timings["full"].microseconds / microseconds
            figures = f"{microseconds:,.0f}", f"{speed:.0f}", f"{peak:.0f}", f"{speed / peak:.0%}", f"{gain:.2f}"
            print(report.line(name, activation, precision, *figures), flush=True)
    if refusal:
        print(f"\nNot timed: {refusal}")
    if args.mnist:
        print("\nAccuracy on MNIST:", ", ".join(f"{mnist_accuracy(name):.2%} in {name}" for name in precisions))


if __name__ == "__main__":
    main()
