"""Time training with each layer, activation, loss and optimizer, against the plain network and beside JAX."""

from dataclasses import replace

import cases
import report
from contenders import contender
from timing import race

KINDS = {
    "layer": ("layernorm", "batchnorm", *cases.LAYERS),
    "activation": cases.ACTIVATIONS,
    "loss": cases.LOSSES,
    "optimizer": (*cases.OPTIMIZERS, "adamw"),
}
PIECES = {piece: kind for kind, pieces in KINDS.items() for piece in pieces}
DETAILS = {"layernorm": "layers, with dropout", "adamw": "with cosine and clipping"}


def measure(plain: cases.Case, piece: str, peers: list[str], rounds: int):
    """The plain network runs in the same rounds as each piece, so that a change of load cannot pass for a cost."""
    baseline = contender("xpnn").prepare(plain, *cases.synthetic_data(plain))["fit"]
    timings = race(replace(plain, variant=piece), [*peers, "xpnn"], rounds, beside={"plain": lambda: baseline(1)})
    return timings, timings["xpnn"].microseconds / timings.pop("plain").microseconds


def main() -> None:
    parser = report.command_line(__doc__, rounds=3)
    parser.add_argument("--pieces", nargs="+", choices=PIECES, default=list(PIECES), help="default: all")
    parser.add_argument("--case", choices=cases.CASES, default="deep", help="default: deep")
    parser.add_argument("--alone", action="store_true", help="leave JAX out")
    args = parser.parse_args()
    plain, peers = replace(cases.CASES[args.case], epochs=1), [] if args.alone else ["jax"]
    libraries = [*peers, "xpnn"]

    print(*report.machine(libraries).values(), sep="\n")
    print(f"µs per step of {report.shape(plain)} at batch {plain.batch}, the median of {args.rounds} rounds.")
    print("Cost: xpnn's time over that with ReLU, cross-entropy and Adam. Ratio: JAX's time over xpnn's.\n")
    print(report.heading("Piece", "Kind", *libraries, "Cost", *["Ratio"] * len(peers)), flush=True)
    ratios = []
    for piece in args.pieces:
        timings, cost = measure(plain, piece, peers, args.rounds)
        ratios += (ratio := [report.speedup(timings)] if peers else [])
        figures = *report.times(libraries, timings), *(f"{figure:.2f}" for figure in [cost, *ratio])
        print(report.line(piece, DETAILS.get(piece, PIECES[piece]), *figures), flush=True)
    if ratios:
        print(f"\n{report.summary(ratios)} Both learned with every piece.")


if __name__ == "__main__":
    main()
