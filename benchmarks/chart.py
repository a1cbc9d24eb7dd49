"""Draw the speed of R² over the number of samples."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.one_shot import Case, measure

SIZES = np.geomspace(100, 3e7, 12).astype(int)
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "speed.png"
PEERS = {"NumPy": "scikit-learn", "torch CPU": "torcheval and torchmetrics", "JAX eager": "metrax"}


def chart() -> None:
    """Redraws docs/images/speed.png."""
    figure = Figure((9, 3.2), layout="constrained")
    panels = figure.subplots(1, len(PEERS), sharey=True)
    for ax, (library, peer) in zip(panels, PEERS.items(), strict=True):
        ratios = [measure(Case(library, (int(n),), mean=1000), rounds=9).ratio for n in SIZES]
        ax.loglog(SIZES, ratios, "o-", markersize=3)
        ax.axhline(1, color="0.4", linewidth=1)
        ax.set(title=f"{library},\nagainst {peer}", xlabel="float32 samples")
        ax.set_yticks(ticks := [0.5, 1, 2, 5, 10, 20, 50], [f"{tick}x" for tick in ticks])
        ax.grid(alpha=0.3)
    panels[0].set_ylabel("Speed of R², relative to the peer")
    figure.savefig(PICTURE, dpi=110)
