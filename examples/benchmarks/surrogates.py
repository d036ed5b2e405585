"""Fit the borehole and piston functions by BFGS, and give Adam and Levenberg-Marquardt the same time."""

import itertools
from collections.abc import Iterator

import numpy as np
import report
import scipy.linalg
from budgets import Clock, add_options, medians, relative_error, train_for

import xpnn

POINTS, HELD_OUT, UNSEEN = 2048, 256, 8192  # early stopping holds out some of the points
HIDDEN = (16, 16)
ADAM_RATE, ADAM_BATCH = 1e-2, 64
PATIENCES = (10, 500)  # EarlyStopping's default under Adam, and under BFGS


def borehole(U: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flow of water through a borehole, at points of the unit cube."""
    low = np.array([0.05, 100, 63_070, 990, 63.1, 700, 1120, 9855])
    X = low + U * ([0.15, 50_000, 115_600, 1110, 116, 820, 1680, 12_045] - low)
    rw, r, Tu, Hu, Tl, Hl, L, Kw = X.T
    log = np.log(r / rw)
    return X, 2 * np.pi * Tu * (Hu - Hl) / (log * (1 + 2 * L * Tu / (log * rw**2 * Kw) + Tu / Tl))


def piston(U: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The time that a piston takes for a cycle."""
    low = np.array([30, 0.005, 0.002, 1000, 90_000, 290, 340])
    X = low + U * ([60, 0.02, 0.01, 5000, 110_000, 296, 360] - low)
    M, S, V0, k, P0, Ta, T0 = X.T
    A, gas = P0 * S + 19.62 * M - k * V0 / S, P0 * V0 * Ta / T0
    V = S / (2 * k) * (np.sqrt(A**2 + 4 * k * gas) - A)
    return X, 2 * np.pi * np.sqrt(M / (k + S**2 * gas / V**2))


FUNCTIONS = {"borehole": (borehole, 8), "piston": (piston, 7)}


def levenberg_marquardt(net: xpnn.MLP, X: np.ndarray, y: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    """The weights after each iteration, in NumPy with a Jacobian that is written out."""
    X, y = (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()
    start = net.weights()
    ends = np.cumsum([W.size for W in start.values()])
    J = np.empty((ends[-1], len(X)))

    def by_name(array: np.ndarray) -> dict[str, np.ndarray]:
        pieces = zip(start.items(), np.split(array, ends[:-1]), strict=True)
        return {name: piece.reshape(W.shape + array.shape[1:]) for (name, W), piece in pieces}

    def forward(weights: dict[str, np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
        A = [X.T]
        for n in range(len(HIDDEN)):
            A.append(np.tanh(weights[f"{n}.W"] @ A[-1] + weights[f"{n}.b"]))
        return A, (weights[f"{len(HIDDEN)}.W"] @ A[-1] + weights[f"{len(HIDDEN)}.b"])[0] - y

    vector, damping, slopes = np.concatenate([W.ravel() for W in start.values()]), 1.0, by_name(J)
    A, errors = forward(start)
    while True:
        weights, dZ = by_name(vector), np.ones((1, len(X)))
        for n in reversed(range(len(A))):
            np.multiply(dZ[:, None], A[n], out=slopes[f"{n}.W"])
            slopes[f"{n}.b"][:, 0] = dZ
            dZ = weights[f"{n}.W"].T @ dZ * (1 - A[n] ** 2) if n else None
        curvature, gradient = J @ J.T, J @ errors
        while damping < 1e10:
            factor = scipy.linalg.cho_factor(curvature + damping * np.eye(len(J)), check_finite=False)
            trial = vector - scipy.linalg.cho_solve(factor, gradient, check_finite=False)
            new_A, new_errors = forward(by_name(trial))
            if new_errors @ new_errors < errors @ errors:
                vector, A, errors, damping = trial, new_A, new_errors, max(damping / 3, 1e-9)
                break
            damping *= 2
        yield by_name(vector)


class Job:
    """One function and seed. Each method starts from the same weights, and gives errors on unseen points."""

    def __init__(self, name: str, seed: int, clock: Clock) -> None:
        (function, inputs), rng = FUNCTIONS[name], np.random.default_rng(seed)
        self.points, self.unseen = (function(rng.random((count, inputs))) for count in (POINTS, UNSEEN))
        self.training, self.held_out = zip(*((a[HELD_OUT:], a[:HELD_OUT]) for a in self.points), strict=True)
        self.seed, self.clock = seed, clock

    def network(self, X: np.ndarray, y: np.ndarray) -> xpnn.MLP:
        return xpnn.MLP([X.shape[1], *HIDDEN, 1], "tanh", dtype="float64", seed=self.seed).standardize(X, y)

    def error(self, net: xpnn.MLP, on: tuple[np.ndarray, np.ndarray] | None = None) -> float:
        X, y = on or self.unseen
        return relative_error(net.predict(X)[:, 0], y)

    def against_adam(self, epochs: int) -> tuple[float, ...]:
        adam = xpnn.Adam(xpnn.schedules.Cosine(ADAM_RATE, epochs * POINTS // ADAM_BATCH))
        theirs, ours, start = self.network(*self.points), self.network(*self.points), self.clock()
        xpnn.Trainer(theirs, "squared_error", adam, ADAM_BATCH).fit(*self.points, epochs, progress=False)
        seconds = self.clock() - start
        iterations = train_for(xpnn.Trainer(ours, "squared_error", xpnn.BFGS()), self.points, seconds, self.clock)
        return seconds, iterations, self.error(ours), self.error(theirs)

    def against_levenberg_marquardt(self, patience: int, most: int) -> tuple[float, ...]:
        """It too is judged by the weights that were best on the points held out, and has that search for free."""
        ours, theirs, start = self.network(*self.training), self.network(*self.training), self.clock()
        trainer, stopping = xpnn.Trainer(ours, "squared_error", xpnn.BFGS()), xpnn.EarlyStopping(patience=patience)
        trainer.fit(*self.training, most, validation=self.held_out, callbacks=stopping, progress=False)
        seconds, start = self.clock() - start, self.clock()
        iterations, seen, counts = levenberg_marquardt(theirs, *self.training), [], []
        for multiple in (1, 3):
            while not seen or self.clock() - start < multiple * seconds:
                seen.append(next(iterations))
            counts.append(len(seen))

        def error_of(weights: dict[str, np.ndarray], on: tuple[np.ndarray, np.ndarray]) -> float:
            theirs.set_weights(weights)
            return self.error(theirs, on)

        held_out = [error_of(weights, self.held_out) for weights in seen]
        best = [error_of(seen[np.argmin(held_out[:count])], self.unseen) for count in counts]
        return seconds, trainer.epoch, self.error(ours), *best


def main() -> None:
    parser = add_options(__doc__, FUNCTIONS)
    parser.add_argument("--epochs", type=report.count, default=5000, help="of Adam, and the most of BFGS (5000)")
    args = parser.parse_args()
    print(*report.machine(["scipy"]).values(), sep="\n")
    jobs = {name: [Job(name, seed, args.clock) for seed in args.seeds] for name in args.cases}
    for first, *_ in jobs.values():  # so that no timing includes compiling
        first.against_adam(100)
        first.against_levenberg_marquardt(100, 100)

    print("\nRelative L2 errors on unseen points, as the median of the seeds. Ratio: Adam's error over BFGS's.\n")
    print(report.heading("Function", "Seconds", "Iterations", "BFGS", "Adam", "Ratio"))
    for name, seeds in jobs.items():
        seconds, iterations, ours, theirs = medians(job.against_adam(args.epochs) for job in seeds)
        figures = f"{iterations:,.0f}", f"{ours:.1e}", f"{theirs:.1e}", f"{theirs / ours:.1f}"
        print(report.line(name, f"{seconds:.2f}", *figures), flush=True)

    print("\nBFGS with early stopping, and Levenberg-Marquardt after one and three times as long.\n")
    print(report.heading("Function", "Patience", "Seconds", "Iterations", "BFGS", "LM, 1×", "LM, 3×"))
    for (name, seeds), patience in itertools.product(jobs.items(), PATIENCES):
        seconds, iterations, *errors = medians(job.against_levenberg_marquardt(patience, args.epochs) for job in seeds)
        figures = f"{seconds:.2f}", f"{iterations:,.0f}", *(f"{error:.1e}" for error in errors)
        print(report.line(name, str(patience), *figures), flush=True)


if __name__ == "__main__":
    main()
