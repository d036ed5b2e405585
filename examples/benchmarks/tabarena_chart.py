"""Draw what `tabarena.py --json` measured on all tables: the Elo rating, beside TabArena's published methods."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

PICTURE = Path(__file__).resolve().parents[2] / "docs/images/tabarena.png"
PEERS = {
    "LightGBM, default": "GBM (default)",
    "CatBoost, default": "CAT (default)",
    "RealMLP, default": "REALMLP_GPU (default)",
    "TabM, default": "TABM_GPU (default)",
    "CatBoost, tuned": "CAT (tuned + ensemble)",
    "RealMLP, tuned": "REALMLP_GPU (tuned + ensemble)",
    "TabM, tuned": "TABM_GPU (tuned + ensemble)",
    "TabPFN-3, pretrained": "TA-TABPFN-3 (default)",
}
OURS = "xpnn, default"


def draw(elo: dict[str, float]) -> Figure:
    ratings = {label: elo[name] for label, name in (PEERS | {OURS: "xpnn"}).items()}
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    ax = figure.subplots()
    for label in sorted(ratings, key=ratings.get):
        bar = ax.barh(label, ratings[label] - 1000, left=1000, color="#0072b2" if label == OURS else "#bbbbbb")
        ax.bar_label(bar, [f"{ratings[label]:.0f}"], padding=3)
    ax.set(xlabel="Elo, where a default random forest has 1000")
    ax.set_title("24 tables of TabArena, on its first split", fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="the file that tabarena.py wrote")
    parser.add_argument("--save", type=Path, default=PICTURE, metavar="FILE", help="default: docs/images/tabarena.png")
    args = parser.parse_args()
    draw(json.loads(args.json.read_text("utf-8"))["elo"]).savefig(args.save, dpi=130)


if __name__ == "__main__":
    main()
