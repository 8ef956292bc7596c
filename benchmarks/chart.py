"""Draws docs/performance.svg from the output of compare.py, read from standard input."""

import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

ratios = {
    name: float(ratio)
    for name, ratio in re.findall(r"^(\w+) +[\d. ]+ ([\d.]+)x$", sys.stdin.read(), re.M)
}
names = sorted(ratios, key=ratios.get)
plt.rcParams["svg.fonttype"] = "none"
figure, axes = plt.subplots(figsize=(7, 0.27 * len(names) + 0.8), layout="constrained")
colours = ["#2a7ab0" if ratios[name] >= 1 else "#c8702a" for name in names]
axes.bar_label(
    axes.barh(names, [ratios[name] for name in names], color=colours), fmt="%.2fx", padding=3
)
axes.axvline(1, color="black", linewidth=0.8)
axes.set(xlabel="speed against the fastest peer of each kernel")
axes.margins(x=0.1, y=0.01)
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(
    Path(__file__).parents[1] / "docs" / "performance.svg", metadata={"Date": None, "Creator": None}
)
