"""Time calls so small that Python is most of their cost, with a scaling or a piece of the user's beside without."""

import numpy as np
import report
from timing import in_turns

import xpnn

WIDTHS, BATCH = [8, 32, 32, 1], 32


@xpnn.pure
class OwnTanh(xpnn.ActivationFunction):
    """The same work as the built-in activation."""

    def forward(self, xp, Z):
        return xp.tanh(Z)


@xpnn.pure
class OwnSquaredError(xpnn.Loss):
    """The same work as the built-in loss."""

    def forward(self, xp, A, Y):
        return 0.5 * xp.sum((A - Y) ** 2, axis=0, keepdims=True)


def main() -> None:
    args = report.command_line(__doc__, rounds=9).parse_args()
    X = np.random.default_rng(0).normal(size=(BATCH, WIDTHS[0]))
    y, row = X[:, :1].copy(), X[:1]

    def call(name: str, activation="tanh", loss="squared_error", standardized=False):
        net = xpnn.MLP(WIDTHS, activation, seed=0)
        trainer = xpnn.Trainer(net.standardize(X, y) if standardized else net, loss)
        function, arguments = (trainer.step, (X, y)) if name == "step" else (getattr(net, name), (row,))
        for _ in range(5000):  # after which the default, compile="auto", has compiled
            function(*arguments)
        return {name: lambda: function(*arguments)}

    kinds = {"standardized": {"standardized": True}, "pure activation": {"activation": OwnTanh()}}
    print(*report.machine(["xpnn"]).values(), sep="\n")
    print(f"µs per call of {WIDTHS}, the median of {args.rounds} rounds. Ratio: its time over the plain call's.\n")
    print(report.heading("Call", "With", "µs", "Plain", "Ratio"))
    for name in ("predict", "jacobian", "step"):
        own = kinds | ({"pure loss": {"loss": OwnSquaredError()}} if name == "step" else {})
        timings = in_turns({kind: call(name, **own.get(kind, {})) for kind in ("plain", *own)}, args.rounds)
        for kind in own:
            time, plain = timings[kind].microseconds, timings["plain"].microseconds
            print(report.line(name, kind, f"{time:.1f}", f"{plain:.1f}", f"{time / plain:.2f}"), flush=True)


if __name__ == "__main__":
    main()
