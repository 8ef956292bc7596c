"""Draws docs/performance.svg from the tables that `make bench` prints, read from standard input."""

import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

# In the order of the tables.
TITLES = [
    "Applications, tuned on",
    "A second dozen, tuned on later",
    "A third dozen, tuned on later",
    "Small kernels, tuned on",
    "More small kernels, tuned on",
]
ROW = re.compile(r"^(\w+) +[\d. ]+ ([\d.]+)x$", re.MULTILINE)
FASTER, SLOWER = "#2a7ab0", "#c8702a"

tables = re.split(r"^ms .*", sys.stdin.read(), flags=re.MULTILINE)[1:]
plt.rcParams["svg.fonttype"] = "none"
figure, grid = plt.subplots(2, 3, figsize=(12, 6.6), sharex=True, layout="constrained")
grid.flat[-1].remove()
for axes, title, table in zip(grid.flat, TITLES, tables):
    ratios = {name: float(ratio) for name, ratio in ROW.findall(table)}
    names = sorted(ratios, key=ratios.get)
    colours = [FASTER if ratios[name] >= 1 else SLOWER for name in names]
    bars = axes.barh(names, [ratios[name] for name in names], color=colours)
    axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_title(title, loc="left")
    axes.margins(x=0.2, y=0.01)
    axes.tick_params(labelbottom=True)
    axes.spines[["top", "right"]].set_visible(False)
figure.supxlabel("speed against the fastest peer of each kernel")
figure.savefig(
    Path(__file__).parents[1] / "docs" / "performance.svg", metadata={"Date": None, "Creator": None}
)
