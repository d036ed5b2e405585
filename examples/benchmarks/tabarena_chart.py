"""Draw what `tabarena.py --json` measured on all tables: Elo against time, beside TabArena's published methods."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

PICTURE = Path(__file__).resolve().parents[2] / "docs/images/tabarena.png"
# Each one's name in TabArena's results, and its published median of seconds per 1,000 rows, with networks on a GPU.
PEERS = {
    "LightGBM": ("GBM (default)", 2.2),
    "CatBoost": ("CAT (default)", 6.7),
    "RealMLP": ("REALMLP_GPU (default)", 10),
    "TabM": ("TABM_GPU (default)", 12),
    "CatBoost, tuned": ("CAT (tuned + ensemble)", 1666),
    "RealMLP, tuned": ("REALMLP_GPU (tuned + ensemble)", 2792),
    "TabM, tuned": ("TABM_GPU (tuned + ensemble)", 3134),
    "TabPFN-3, pretrained": ("TA-TABPFN-3 (default)", 4.8),
}


def draw(runs: list[dict]) -> Figure:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    ax = figure.subplots()
    ours = {f"xpnn, {run['members'] or 'default'}": (run["seconds"], run["elo"]["xpnn"]) for run in runs}
    peers = {label: (seconds, runs[-1]["elo"][name]) for label, (name, seconds) in PEERS.items()}
    ax.plot(*zip(*ours.values(), strict=True), "o-", color="#0072b2", label="CPU seconds on one core")
    ax.plot(*zip(*peers.values(), strict=True), "o", color="#666666", label="As published, with networks on a GPU")
    for label, point in (ours | peers).items():
        text = f"{label} members" if label[-1].isdigit() else label
        ax.annotate(text, point, xytext=(6, -4), textcoords="offset points")
    ax.set(xscale="log", xlim=(1, 30_000), xlabel="Median seconds of training per 1,000 rows", ylabel="Elo")
    ax.set_title("24 tables of TabArena, on its first split", fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="lower right", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, nargs="+", help="the files that tabarena.py wrote, by rising n_members")
    parser.add_argument("--save", type=Path, default=PICTURE, metavar="FILE", help="default: docs/images/tabarena.png")
    args = parser.parse_args()
    draw([json.loads(path.read_text("utf-8")) for path in args.json]).savefig(args.save, dpi=130)


if __name__ == "__main__":
    main()
