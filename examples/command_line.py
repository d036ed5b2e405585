"""The options that the examples with pictures share."""

import argparse

import matplotlib.pyplot as plt


def parse(description, epochs=None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--backend", choices=["numpy", "cupy", "torch", "auto"], default="numpy")
    parser.add_argument("--save", metavar="FILE", help="write the picture to a file instead of a window")
    if epochs:
        parser.add_argument("--epochs", type=int, default=epochs, help=f"default: {epochs}")
    return parser.parse_args()


def show(figure, args):
    if args.save:
        figure.savefig(args.save)
    else:
        plt.show()
