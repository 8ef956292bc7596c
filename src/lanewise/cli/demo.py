"""`lanewise demo`."""

from __future__ import annotations

import time
from typing import Any

import click
import numpy as np

import lanewise as lw
from lanewise import cuda

_HEIGHT, _WIDTH, _TURNS = 768, 1024, 128
_SHADES = " .:-=+*#%@"
_STEP = np.float32(2.5 / _HEIGHT)


def _mandelbrot(counts: Any) -> None:
    col, row = cuda.grid(2)
    if row < counts.shape[0] and col < counts.shape[1]:
        cr = lw.float32(col) * _STEP - lw.float32(2.25)
        ci = lw.float32(row) * _STEP - lw.float32(1.25)
        zr = zi = lw.float32(0)
        count = 0
        while count < _TURNS and zr * zr + zi * zi <= lw.float32(4):
            zr, zi = zr * zr - zi * zi + cr, lw.float32(2) * zr * zi + ci
            count += 1
        counts[row, col] = count


def _with_numpy() -> Any:
    row, col = np.indices((_HEIGHT, _WIDTH), np.float32)
    cr, ci = col * _STEP - np.float32(2.25), row * _STEP - np.float32(1.25)
    zr, zi = np.zeros_like(cr), np.zeros_like(ci)
    counts, inside = np.zeros(cr.shape, np.int32), np.ones(cr.shape, bool)
    with np.errstate(all="ignore"):
        for _ in range(_TURNS):
            inside &= zr * zr + zi * zi <= 4
            counts += inside
            zr, zi = zr * zr - zi * zi + cr, 2 * zr * zi + ci
    return counts


@click.command()
def demo() -> None:
    """Draw the Mandelbrot set with a kernel, and check it against NumPy."""
    try:
        device = lw.current_device()
    except ValueError as error:
        raise click.ClickException(f"LANEWISE_DEVICE: {error}") from None
    kernel = cuda.jit(_mandelbrot, fma=False)  # Unfused, it rounds exactly as NumPy does.
    counts = lw.empty((_HEIGHT, _WIDTH), np.int32)
    launch = kernel[(_WIDTH // 16, _HEIGHT // 16), (16, 16)]
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        launch(counts)
        cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    start = time.perf_counter()
    expected = _with_numpy()
    numpy_seconds = time.perf_counter() - start

    found = counts.copy_to_host()
    for line in found[16::32, 6::13]:
        click.echo(
            "".join(_SHADES[int((count / _TURNS) ** 0.5 * (len(_SHADES) - 1))] for count in line)
        )
    if wrong := np.count_nonzero(found != expected):
        raise click.ClickException(f"{wrong} pixels differ from NumPy's")
    click.echo(f"device:     {device} ({device.name})")
    click.echo(f"lane width: {kernel.explain(counts, block=(16, 16)).lane_width}")
    click.echo(
        f"time:       {min(seconds) * 1e3:.1f} ms ({seconds[0] * 1e3:.0f} ms with compilation); "
        f"NumPy takes {numpy_seconds * 1e3:.0f} ms"
    )
    click.echo(f"all {found.size} pixels match NumPy")
