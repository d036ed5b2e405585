"""Draw what `cpu.py --json` measured: for each case, every library's speed as a multiple of the best peer's."""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

PICTURE = Path(__file__).resolve().parents[2] / "docs/images/benchmark.png"
STYLES = {
    "scikit-learn": ("scikit-learn", "#d4d4d4"),
    "torch": ("PyTorch", "#a3a3a3"),
    "jax": ("JAX", "#666666"),
    "xpnn": ("xpnn", "#0072b2"),
}


def speed(case: dict, library: str) -> float:
    """As a multiple of the best peer's, or NaN for a library that cannot train the case."""
    times = {name: timing["microseconds"] for name, timing in case["timings"].items()}
    return min(time for name, time in times.items() if name != "xpnn") / times.get(library, np.nan)


def draw(results: dict) -> Figure:
    cases = results["cases"]
    libraries = [library for library in STYLES if any(library in case["timings"] for case in cases)]
    figure = Figure(figsize=(max(8, 1.25 * len(cases)), 3.8), layout="constrained")
    ax, width = figure.subplots(), 0.8 / len(libraries)
    for index, library in enumerate(libraries):
        label, color = STYLES[library]
        positions = np.arange(len(cases)) + (index - (len(libraries) - 1) / 2) * width
        bars = ax.bar(positions, [speed(case, library) for case in cases], width, label=label, color=color)
    ax.bar_label(bars, fmt="%.1f×", padding=2)  # xpnn's are the last
    ax.axhline(1, color="black", linewidth=0.6, zorder=0)
    names = [
        f"{case['name']} {case['variant']}".removesuffix(" plain") + f"\nbatch {case['batch']:,}" for case in cases
    ]
    ax.set_xticks(range(len(cases)), names)
    ax.set_ylabel("Speed over the best peer's")
    ax.set_title(f"Training, {results['work']}: {results['hardware']}", fontsize="medium")
    ax.margins(y=0.1)
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(libraries), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="the file that cpu.py wrote")
    parser.add_argument("--save", type=Path, default=PICTURE, metavar="FILE", help="default: docs/images/benchmark.png")
    args = parser.parse_args()
    draw(json.loads(args.json.read_text())).savefig(args.save, dpi=130)


if __name__ == "__main__":
    main()
