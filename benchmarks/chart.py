"""Refreshes the kernels' times and means in docs/performance.md, and draws their chart.

Standard input is what `make bench` or compare.py has printed, with all four engines. A kernel that
it lacks keeps its row, and a new kernel needs a row in the page first.
"""

import re
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
PRINTED = re.compile(r"^(\w+)" + r" +([\d.]+)" * 5 + "x$", re.MULTILINE)
TABLED = re.compile(
    r"^\| (\w+) \| (\w+) \|" + r" ([\d.]+) \|" * 4 + r" ([\d.]+)x \|$", re.MULTILINE
)
FASTER, SLOWER = "#2a7ab0", "#c8702a"


class Kernel(NamedTuple):
    suite: str
    name: str
    times: list[float]  # Of lanewise, Numba, Intel and PoCL.
    speedup: float


def with_new_times(page: str, output: str) -> str:
    for name, *times, speedup in PRINTED.findall(output):
        cells = " | ".join([name, *times, f"{speedup}x"])
        page, count = re.subn(
            rf"^(\| \w+) \| {name} \|.*x \|$", rf"\1 | {cells} |", page, count=1, flags=re.M
        )
        if not count:
            sys.exit(f"docs/performance.md has no row for {name}")
    return page


def kernels_of(page: str) -> list[Kernel]:
    rows = TABLED.findall(page)
    return [Kernel(suite, name, [*map(float, times)], float(x)) for suite, name, *times, x in rows]


def with_new_means(page: str, kernels: list[Kernel]) -> str:
    for suite in {kernel.suite for kernel in kernels}:
        members = [kernel for kernel in kernels if kernel.suite == suite]
        means = [geometric_mean(k.times[peer] / k.times[0] for k in members) for peer in (1, 2, 3)]
        means.append(geometric_mean(kernel.speedup for kernel in members))
        cells = " | ".join(f"{mean:.1f}x" for mean in means)
        page = re.sub(rf"^(\| {suite} \| `.*?` \| \d+) \|.*", rf"\1 | {cells} |", page, flags=re.M)
    return page


def draw(kernels: list[Kernel]) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lanewise", "font.size": 9})
    figure, axes = plt.subplots(figsize=(9, 3.1), layout="constrained")
    ranked = sorted(kernels, key=lambda kernel: -kernel.speedup)
    colours = [FASTER if kernel.speedup >= 1 else SLOWER for kernel in ranked]
    axes.bar([k.name for k in ranked], [k.speedup - 1 for k in ranked], bottom=1, color=colours)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_yscale("log")
    axes.set_yticks([0.5, 1, 2, 4, 8], ["0.5x", "1x", "2x", "4x", "8x"])
    axes.minorticks_off()
    axes.tick_params("x", labelrotation=90, labelsize=8, length=0)
    axes.grid(axis="y", color="#e4e4e4")
    axes.set_axisbelow(True)
    axes.margins(x=0.005)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_title("Speed of lanewise against the fastest of Numba, Intel's OpenCL and PoCL")
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    path = DOCS / "performance.md"
    page = with_new_times(path.read_text(encoding="utf-8"), sys.stdin.read())
    kernels = kernels_of(page)
    path.write_text(with_new_means(page, kernels), encoding="utf-8")
    draw(kernels)
    speedups = [kernel.speedup for kernel in kernels]
    print(
        f"For the README: {len(speedups)} kernels, geometric mean {geometric_mean(speedups):.2f}x, "
        f"{sum(x < 0.9 for x in speedups)} below 0.9x, worst {min(speedups):.2f}x"
    )
