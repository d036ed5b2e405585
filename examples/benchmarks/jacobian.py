"""Time `net.jacobian` beside JAX, from 1 to 1,000 outputs, on one row and on many."""

import jax
import jax.numpy as jnp
import numpy as np
import report
from timing import in_turns

import xpnn

# The widths, and as many rows as leave the result below 100 MB.
CASES = {
    "gradient": ([8, 64, 64, 1], 4000),
    "square": ([8, 64, 64, 8], 4000),
    "curve": ([3, 64, 64, 200], 4000),
    "field": ([3, 64, 64, 1000], 4000),
    "wide gradient": ([1000, 64, 64, 1], 4000),
    "saliency": ([784, 128, 10], 2000),
    "decoder": ([100, 64, 64, 200], 1000),
    "encoder": ([200, 64, 64, 100], 1000),
    "large": ([1000, 256, 256, 1000], 16),
}
TOLERANCE = 1e-4  # of derivatives that are about 0.1


def with_jax(net: xpnn.MLP, X: np.ndarray):
    """Both modes where either may win, jitted and vmapped. The rows and the result stay JAX's arrays."""
    weights = net.weights()
    layers = [(jnp.asarray(weights[f"{n}.W"]), jnp.asarray(weights[f"{n}.b"][:, 0])) for n in range(len(net.layers))]

    def predict(layers, x):
        for W, b in layers[:-1]:
            x = jnp.tanh(W @ x + b)
        return layers[-1][0] @ x + layers[-1][1]

    def way(derivatives):
        function, rows = jax.jit(jax.vmap(derivatives, in_axes=(None, 0))), jnp.asarray(X)
        return lambda: function(layers, rows).block_until_ready()

    inputs, outputs = net.widths[0], net.widths[-1]
    forward, ways = jax.jacfwd(predict, argnums=1), {}
    if inputs <= 4 * outputs:  # xpnn leaves forward mode's result transposed in memory, so JAX may do the same
        ways |= {"jacfwd": way(forward), "transposed": way(lambda layers, x: forward(layers, x).T)}
    if outputs <= 4 * inputs:
        ways["jacrev"] = way(jax.jacrev(predict, argnums=1))
    return ways


def measure(name: str, rows: int, rounds: int) -> float:
    """Print a row of the table, and give its ratio."""
    widths, _ = CASES[name]
    net = xpnn.MLP(widths, "tanh", compile=True, seed=0)
    X = np.random.default_rng(0).normal(size=(rows, widths[0])).astype(np.float32)
    timings = in_turns({"jax": with_jax(net, X), "xpnn": {"jacobian": lambda: net.jacobian(X)}}, rounds)
    expected = np.asarray(timings["jax"].result)
    expected = expected.mT if timings["jax"].way == "transposed" else expected
    np.testing.assert_allclose(timings["xpnn"].result, expected, atol=TOLERANCE)
    ratio = report.speedup(timings)
    figures = f"{rows:,}", *report.times(["jax", "xpnn"], timings), f"{ratio:.2f}"
    print(report.line(name, "-".join(map(str, widths)), *figures), flush=True)
    return ratio


def main() -> None:
    parser = report.command_line(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="default: all")
    args = parser.parse_args()

    print(*report.machine(["jax"]).values(), sep="\n")
    print(f"µs per Jacobian, the median of {args.rounds} rounds. Ratio: the time of JAX's best way over xpnn's.\n")
    print(report.heading("Case", "Widths", "Rows", "jax", "xpnn", "Ratio"), flush=True)
    ratios = [measure(name, rows, args.rounds) for name in args.cases for rows in (1, CASES[name][1])]
    print(f"\n{report.summary(ratios)} Both gave the same answers.")


if __name__ == "__main__":
    main()
