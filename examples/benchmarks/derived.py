"""Time training of a network whose every backward pass is derived, against the built-in one with written passes."""

from functools import partial

import cases
import report
from timing import in_turns

import xpnn


@xpnn.pure
class DerivedDense(xpnn.Dense):
    """A dense layer that uses neither its own backward nor its activation's."""

    backward = xpnn.Layer.backward


@xpnn.pure
class DerivedCrossEntropy(xpnn.losses.CrossEntropy):
    """The cross-entropy without its written gradient."""

    backward = xpnn.Loss.backward


def trainers(case: cases.Case, activation: str) -> dict[str, xpnn.Trainer]:
    def trainer(dense: type[xpnn.Dense], loss: xpnn.Loss) -> xpnn.Trainer:
        *hidden, last = case.matrices
        net = xpnn.Network([*(dense(*shape, activation) for shape in hidden), dense(*last)], compile=True, seed=0)
        return xpnn.Trainer(net, loss, xpnn.Adam(cases.LEARNING_RATE), case.batch, seed=0)

    return {
        "written": trainer(xpnn.Dense, xpnn.losses.CrossEntropy()),
        "derived": trainer(DerivedDense, DerivedCrossEntropy()),
    }


def main() -> None:
    parser = report.command_line(__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases.CASES, default=list(cases.CASES), help="default: all")
    parser.add_argument("--activation", choices=xpnn.activations.ACTIVATIONS, default="relu", help="default: relu")
    args = parser.parse_args()

    print(*report.machine([]).values(), sep="\n")
    print(f"µs per step, the median of {args.rounds} rounds. Cost: the derived network's time over the other's.\n")
    print(report.heading("Case", "Widths", "written", "derived", "Cost"), flush=True)
    for case in map(cases.CASES.get, args.cases):
        X, y = cases.synthetic_data(case)
        fits = {
            kind: {"fit": partial(trainer.fit, X, y, epochs=case.epochs, progress=False)}
            for kind, trainer in trainers(case, args.activation).items()
        }
        timings = in_turns(fits, args.rounds, case.epochs * case.steps)
        cost = timings["derived"].microseconds / timings["written"].microseconds
        print(report.line(case.name, report.shape(case), *report.times(list(fits), timings), f"{cost:.2f}"), flush=True)


if __name__ == "__main__":
    main()
