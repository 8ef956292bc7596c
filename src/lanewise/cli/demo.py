"""`lanewise demo`. All that it prints is ASCII, so that any console or pipe can show it."""

from __future__ import annotations

import time
from typing import Any

import click
import numpy as np

import lanewise as lw
from lanewise import cuda

_HEIGHT, _WIDTH, _TURNS = 768, 1024, 128
_STEP, _LEFT, _TOP = np.float32(2.25 / _HEIGHT), np.float32(-2.25), np.float32(-1.125)
_BLOCK = (16, 16)
_LAUNCHES = 4
_SHADES = "  .:-=+*#@"


def mandelbrot(counts: Any) -> None:
    col, row = cuda.grid(2)
    if row < counts.shape[0] and col < counts.shape[1]:
        cr, ci = lw.float32(col) * _STEP + _LEFT, lw.float32(row) * _STEP + _TOP
        zr = zi = lw.float32(0)
        count = 0
        while count < _TURNS and zr * zr + zi * zi <= lw.float32(4):
            zr, zi = zr * zr - zi * zi + cr, lw.float32(2) * zr * zi + ci
            count += 1
        counts[row, col] = count


def reverse(data: Any, has_barrier: bool) -> None:
    tile = cuda.shared.array(64, np.int32)
    t = cuda.threadIdx.x
    tile[t] = data[t]
    if has_barrier:
        cuda.syncthreads()
    data[t] = tile[63 - t]


def _mandelbrot_with_numpy() -> Any:
    """It drops the points that have escaped, so it does no more arithmetic than the kernel."""
    row, col = np.indices((_HEIGHT, _WIDTH), np.float32).reshape(2, -1)
    cr, ci = col * _STEP + _LEFT, row * _STEP + _TOP
    zr, zi = np.zeros_like(cr), np.zeros_like(ci)
    counts, pixels = np.full(cr.size, _TURNS, np.int32), np.arange(cr.size)
    for count in range(_TURNS):
        stays = zr * zr + zi * zi <= 4
        counts[pixels[~stays]] = count
        pixels, zr, zi, cr, ci = (each[stays] for each in (pixels, zr, zi, cr, ci))
        zr, zi = zr * zr - zi * zi + cr, 2 * zr * zi + ci
    return counts.reshape(_HEIGHT, _WIDTH)


def _heading(text: str) -> None:
    click.secho(f"\n{text}\n", bold=True)


def _draw(counts: Any) -> None:
    levels = np.sqrt(counts[24::40, 6::14] / _TURNS) * (len(_SHADES) - 1)
    for row in levels.astype(int):
        click.echo("".join(_SHADES[level] for level in row).rstrip())


def _show_picture_and_speed(device: lw.Device) -> None:
    kernel = cuda.jit(mandelbrot, fma=False)  # Unfused, it rounds exactly as NumPy does.
    counts = lw.empty((_HEIGHT, _WIDTH), np.int32)
    launch = kernel[(_WIDTH // _BLOCK[0], _HEIGHT // _BLOCK[1]), _BLOCK]
    seconds = []
    for _ in range(_LAUNCHES):
        start = time.perf_counter()
        launch(counts)
        cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    found = counts.copy_to_host()
    _heading(f"1. A kernel draws the Mandelbrot set, one thread to a pixel ({found.size:,} in all)")
    _draw(found)

    start = time.perf_counter()
    expected = _mandelbrot_with_numpy()
    numpy_seconds = time.perf_counter() - start
    if wrong := np.count_nonzero(found != expected):
        raise click.ClickException(f"{wrong} pixels differ from NumPy's")
    _heading(f"2. It runs {numpy_seconds / min(seconds):.0f} times as fast as NumPy")
    click.echo(f"Device:  {device} ({device.name})")
    if str(device) == "cpu":
        click.echo(f"Lanes:   {kernel.explain(counts, block=_BLOCK).lane_width} threads at a time")
    click.echo(f"Kernel:  {min(seconds) * 1e3:.1f} ms (first launch: {seconds[0] * 1e3:.0f} ms)")
    click.echo(f"NumPy:   {numpy_seconds * 1e3:.0f} ms")
    click.echo("Check:   all pixels match NumPy")


def _show_race() -> None:
    _heading("3. Another kernel lacks a barrier, and the sanitizer finds the race")
    launch = cuda.jit(reverse)[1, 64]
    with lw.sanitize():
        try:
            launch(np.arange(64, dtype=np.int32), False)
        except lw.SanitizerError as error:
            click.echo(error.findings[0].message.replace(__file__, "demo.py"))
        else:
            raise click.ClickException("the sanitizer missed the race")
        launch(np.arange(64, dtype=np.int32), True)
    click.echo("\nWith cuda.syncthreads() between those two lines, it finds nothing.")
    click.echo("To check a program of your own: lanewise run --sanitize program.py")


@click.command()
def demo() -> None:
    """Draw a picture with a kernel, time it against NumPy, and find a race."""
    try:
        device = lw.current_device()
    except ValueError as error:
        raise click.ClickException(f"LANEWISE_DEVICE: {error}") from None
    _show_picture_and_speed(device)
    _show_race()
