"""Runs the tutorial's code, and draws its pictures into docs/pictures/. It needs Matplotlib."""

import re
import runpy
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Rectangle
from PIL import Image

DOCS = Path(__file__).parents[2] / "docs"
PICTURES = DOCS / "pictures"
BLUE, PALE_BLUE, ORANGE, GREY = "#2a7ab0", "#cfe3f2", "#c8702a", "#e4e4e4"
GREYS = 16  # Enough to look smooth, and few enough to keep the files small.


def run_tutorial():
    text = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "tutorial.py")
        blocks = re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)
        script.write_text("\n".join(blocks), encoding="utf-8")
        return runpy.run_path(str(script))


def save_image(name, pixels):
    levels = np.rint(np.nan_to_num(pixels).clip(0, 1) * (GREYS - 1)).astype(np.uint8)
    image = Image.fromarray(levels)
    image.putpalette(np.linspace(0, 255, GREYS).astype(np.uint8).repeat(3).tobytes())
    image.save(PICTURES / name, optimize=True)


def new_diagram(width, height):
    figure, axes = plt.subplots(figsize=(width, height), layout="constrained")
    axes.set_aspect("equal")
    axes.axis("off")
    return figure, axes


def save_diagram(name, figure):
    figure.axes[0].autoscale_view()
    figure.savefig(PICTURES / name, metadata={"Date": None, "Creator": None})


def cell(axes, x, y, text, colour):
    axes.add_patch(Rectangle((x, y), 1, 0.8, facecolor=colour, edgecolor="white", linewidth=2))
    axes.text(x + 0.5, y + 0.4, text, ha="center", va="center")


def draw_grid(blocks=3, threads=4, size=10):
    figure, axes = new_diagram(7.2, 2.2)
    for y, label in ((3, "blockIdx.x"), (2.1, "threadIdx.x"), (1.2, "cuda.grid(1)"), (0, "x[i]")):
        axes.text(-0.2, y + 0.4, label, ha="right", va="center", family="monospace")
    for block in range(blocks):
        left = block * (threads + 0.3)
        axes.add_patch(Rectangle((left + 0.03, 3), threads - 0.06, 0.8, facecolor=BLUE))
        axes.text(left + threads / 2, 3.4, block, ha="center", va="center", color="white")
        for thread in range(threads):
            i, x = block * threads + thread, left + thread
            colour = PALE_BLUE if i < size else GREY
            cell(axes, x, 2.1, thread, colour)
            cell(axes, x, 1.2, i, colour)
            if i < size:
                cell(axes, x, 0, f"{i}.0", "#f3dcc6")
                axes.annotate("", (x + 0.5, 0.75), (x + 0.5, 1.25), arrowprops={"arrowstyle": "->"})
    axes.text(left + threads - 1, 0.4, "no work", ha="center", va="center", color="#555555")
    save_diagram("grid.svg", figure)


def draw_tile(side, radius):
    figure, axes = new_diagram(6.4, 2.9)
    tile, window = side + 2 * radius, 2 * radius + 1
    axes.add_patch(Rectangle((0, 0), tile, tile, facecolor=GREY))
    axes.add_patch(Rectangle((radius, radius), side, side, facecolor=PALE_BLUE))
    lines = np.arange(tile + 1)
    axes.hlines(lines, 0, tile, color="white", linewidth=0.6)
    axes.vlines(lines, 0, tile, color="white", linewidth=0.6)
    x, y = tile - window - 1, 1
    axes.add_patch(Rectangle((x, y), window, window, fill=False, edgecolor=ORANGE, lw=2, zorder=3))
    axes.add_patch(Rectangle((x + radius, y + radius), 1, 1, facecolor=ORANGE, zorder=3))
    for text, point in (
        (f"The halo, {radius} pixels wide", (tile - 1.5, tile - 1.5)),
        (f"The block's own {side} by {side} pixels", (side, side - 2)),
        (f"One thread's pixel, and\nthe {window} by {window} that it reads", (x + window, y + 3.5)),
    ):
        arrow = {"arrowstyle": "->", "color": "black"}
        axes.annotate(text, point, (tile + 2, point[1]), va="center", arrowprops=arrow)
    save_diagram("tile.svg", figure)


if __name__ == "__main__":
    PICTURES.mkdir(exist_ok=True)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lanewise"})
    tutorial = run_tutorial()
    draw_grid()
    draw_tile(tutorial["SIDE"], tutorial["RADIUS"])
    save_image("rings.png", tutorial["image"])
    save_image("blurred.png", tutorial["blurred"])
    save_image("race.png", tutorial["damaged"])
    save_image("sharpened.png", tutorial["guess"])
