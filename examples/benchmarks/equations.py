"""Time an Adam step on the residual of a differential equation against JAX, and an epoch of one batch against it."""

import math
import os
import tempfile
from functools import partial

import numpy as np
import report
from cases import LEARNING_RATE
from residuals import PROBLEMS, Problem, inputs
from timing import in_turns, seconds_and_result

import xpnn

AGREEMENT = 1e-3  # of the libraries' losses after the same steps from the same weights
EDGE_POINTS = 64  # in each further term
EPOCHS = 500


def against_jax(names: list[str], rounds: int) -> None:
    from contenders import jax_equations

    print(f"\nµs per step, the median of {rounds} rounds. Ratio: the time of JAX's best form over xpnn's.\n")
    print(report.heading("Equation", "Widths", "Points", "xpnn", "jax", "Ratio", "Compile, s", "JAX's, s", "Its form"))
    ratios = []
    for name in names:
        problem = PROBLEMS[name]
        trainer = xpnn.Trainer(problem.network(), xpnn.Objective(problem), xpnn.Adam(LEARNING_RATE), batch_size=None)
        fit = partial(trainer.fit, inputs(problem), epochs=problem.steps, progress=False)
        forms = jax_equations.prepare(problem)
        first_calls = {"xpnn": seconds_and_result(lambda fit=fit: fit()["loss"][-1])}
        first_calls |= {form: seconds_and_result(call) for form, call in forms.items()}
        losses = {way: loss for way, (_, loss) in first_calls.items()}
        if not all(math.isclose(loss, losses["xpnn"], rel_tol=AGREEMENT) for loss in losses.values()):
            raise SystemExit(f"The losses of {name} differ after {problem.steps} steps: {losses}.")

        timings = in_turns({"xpnn": {"xpnn": fit}, "jax": forms}, rounds, problem.steps)
        ratios.append(report.speedup(timings))
        compiling = [first_calls[t.way][0] - t.microseconds * problem.steps / 1e6 for t in timings.values()]
        figures = [*report.times(list(timings), timings), *(f"{x:.2f}" for x in (ratios[-1], *compiling))]
        print(report.line(name, report.shape(problem), f"{problem.points:,}", *figures, timings["jax"].way), flush=True)
    print(f"\n{report.summary(ratios)}")


def fits(problem: Problem, further_terms: int) -> dict[str, partial]:
    """The same steps as the batches of one epoch, and as epochs of one batch with more and more around them."""
    X = inputs(problem)
    edges = {f"edge {n}": (X[:EDGE_POINTS], np.sin(X[:EDGE_POINTS, n])) for n in range(further_terms)}

    def fit(repeats: int = 1, **options) -> partial:
        loss, data = xpnn.Objective(problem), np.tile(X, (repeats, 1))
        if edges:
            loss = {"equation": loss} | dict.fromkeys(edges, "squared_error")
            data = {"equation": data} | {
                term: (np.tile(A, (repeats, 1)), np.tile(y, repeats)) for term, (A, y) in edges.items()
            }
        trainer = xpnn.Trainer(problem.network(), loss, xpnn.Adam(LEARNING_RATE), len(X), shuffle=False)
        return partial(trainer.fit, data, epochs=EPOCHS // repeats, progress=False, **options)

    return {
        "step": fit(repeats=EPOCHS),
        "epoch": fit(),
        "+ callback": fit(callbacks=lambda trainer, logs: None),
        "+ validation": fit(validation={"equation": X} if edges else X),
    }


def epochs_against_steps(names: list[str], rounds: int) -> None:
    print(f"\nµs per step, the median of {rounds} rounds. Validation evaluates the residual on as many points again.\n")
    print(report.heading("Equation", "Terms", "step", "epoch", "+ callback", "+ validation"))
    for name in names:
        for terms in (1, 3):
            calls = fits(PROBLEMS[name], terms - 1)
            timings = in_turns({kind: {kind: call} for kind, call in calls.items()}, rounds, EPOCHS)
            print(report.line(name, str(terms), *report.times(list(calls), timings)), flush=True)


def main() -> None:
    parser = report.command_line(__doc__)
    parser.add_argument("--cases", nargs="*", choices=PROBLEMS, default=list(PROBLEMS), help="default: all")
    parser.add_argument(
        "--epoch-cases", nargs="*", choices=PROBLEMS, default=["burgers-small", "burgers"], help="of the second table"
    )
    args = parser.parse_args()
    print(*report.machine(["jax", "optax"] if args.cases else []).values(), sep="\n")
    with tempfile.TemporaryDirectory() as os.environ["XPNN_CACHE"]:  # so that xpnn really compiles, as JAX does
        if args.cases:
            against_jax(args.cases, args.rounds)
        if args.epoch_cases:
            epochs_against_steps(args.epoch_cases, args.rounds)


if __name__ == "__main__":
    main()
