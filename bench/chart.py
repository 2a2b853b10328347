#!/usr/bin/env python3
"""Draws the README's chart from the output of bench/all, on standard input, and prints the table.

A row that is there several times gets its median, and the table has its lowest and highest ratio.
"""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

CHART = Path(__file__).resolve().parent.parent / "docs/speed.svg"
LABELS = {
    "parquet": "C structs to synced Parquet\nagainst Polars from memory",
    "publish": "Publish a C struct\nagainst arrow-rs builders",
    "merge_tuned": "Merge small batches\nagainst tuned arrow-rs",
    "json_decode": "Decode JSON\nagainst arrow-json",
    "json_encode": "Encode JSON\nagainst arrow-json",
    "pipe_flat": "JSON lines to Parquet\nagainst the best of Polars, DuckDB, pyarrow",
}


def draw(ratios: dict[str, float]) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "millpond", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7.5, 3.2), layout="constrained")
    bars = axes.barh([LABELS[name] for name in ratios], list(ratios.values()), color="#2f7f86", height=0.6)
    axes.bar_label(bars, fmt="%.2f×", padding=3, bbox={"color": "white", "pad": 0.5})
    axes.axvline(1, color="#555555", linewidth=1, linestyle="--", zorder=0)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Millpond's speed, as a multiple of its peer's")
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def main() -> None:
    runs: dict[str, list[dict[str, float]]] = defaultdict(list)
    for line in sys.stdin:
        run = json.loads(line)
        runs[run["name"]].append(run)

    def median(name: str, figure: str) -> float:
        return statistics.median(run[figure] for run in runs[name])

    for name, each in runs.items():
        ours, peer = (f"{median(name, side) / 1e6:.3g}" for side in ("ours", "peer"))
        spread = f"{min(run['ratio'] for run in each):.2f}–{max(run['ratio'] for run in each):.2f}"
        cpu = ", ".join(f"{median(name, side):.0f}" for side in ("our_cpu_ns", "peer_cpu_ns"))
        print(f"| `{name}` | {ours} | {peer} | {median(name, 'ratio'):.2f} | {spread} | {cpu} |")
    draw({name: median(name, "ratio") for name in LABELS if name in runs})


if __name__ == "__main__":
    main()
