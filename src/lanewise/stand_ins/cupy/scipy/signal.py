"""`cupyx.scipy.signal`, where it differs from SciPy's.

CuPy's filters keep their state as the latest inputs and then the latest outputs, oldest first.
SciPy's keep the delays of the transposed direct form II.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal

from lanewise.stand_ins.cupy.scipy.tables import Members, members_of


def _delays(b: Any, a: Any, inputs: Any, outputs: Any) -> Any:
    """SciPy's state: what the past adds to each coming output. Time runs along the last axis."""
    delays = np.zeros((*inputs.shape[:-1], max(len(a), len(b)) - 1), np.result_type(b, a, inputs))
    for past, weights in ((inputs, b[1:]), (outputs, -a[1:])):
        for age in range(len(weights)):
            delays[..., : len(weights) - age] += past[..., -1 - age, None] * weights[age:]
    return delays


def _latest(past: Any, new: Any) -> Any:
    return np.concatenate([past, new], -1)[..., new.shape[-1] :]


def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    if zi is None:
        return scipy.signal.lfilter(b, a, x, axis)
    b, a = b / a[0], a / a[0]
    state, x = np.moveaxis(np.atleast_1d(zi), axis, -1), np.moveaxis(x, axis, -1)
    if state.shape[-1] < max(len(b), len(a)) - 1:
        raise ValueError(f"zi needs {len(b) + len(a) - 2} values, not {state.shape[-1]}")
    state = np.broadcast_to(state, (*x.shape[:-1], state.shape[-1]))
    inputs, outputs = state[..., : len(b) - 1], state[..., state.shape[-1] - len(a) + 1 :]
    y, _ = scipy.signal.lfilter(b, a, x, -1, _delays(b, a, inputs, outputs))
    state = np.concatenate([_latest(inputs, x), _latest(outputs, y)], -1)
    return np.moveaxis(y, -1, axis), np.moveaxis(state.astype(y.dtype), -1, axis)


def lfiltic(b: Any, a: Any, y: Any, x: Any = None) -> Any:
    """`y` and `x` have the latest values first."""
    pasts = (() if x is None else x, len(b) - 1), (() if y is None else y, len(a) - 1)
    return np.concatenate([np.r_[past, np.zeros(count)][:count][::-1] for past, count in pasts])


def lfilter_zi(b: Any, a: Any) -> Any:
    """The steady state of a step."""
    return np.r_[np.ones(len(b) - 1), np.full(len(a) - 1, b.sum() / a.sum())]


def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    if zi is None:
        return scipy.signal.sosfilt(sos, x, axis)
    states = []
    for section, state in zip(sos, zi, strict=True):
        x, state = lfilter(section[:3], section[3:], x, axis, state)
        states.append(state)
    return x, np.stack(states)


def sosfilt_zi(sos: Any) -> Any:
    levels = np.cumprod(np.r_[1, sos[:, :3].sum(1) / sos[:, 3:].sum(1)])
    return np.stack([levels[:-1], levels[:-1], levels[1:], levels[1:]], 1).astype(sos.dtype)


def firls(numtaps: int, bands: Any, desired: Any, weight: Any = None, fs: float = 2) -> Any:
    return scipy.signal.firls(numtaps, bands, desired, weight=weight, fs=fs)


# SciPy no longer has its wavelets.


def _centred(count: int) -> Any:
    return np.arange(count) - (count - 1) / 2


def ricker(points: int, a: float) -> Any:
    squares = (_centred(points) / a) ** 2
    return 2 / (np.sqrt(3 * a) * np.pi**0.25) * (1 - squares) * np.exp(-squares / 2)


def morlet(M: int, w: float = 5.0, s: float = 1.0, complete: bool = True) -> Any:
    x = np.linspace(-2 * np.pi * s, 2 * np.pi * s, M)
    return (np.exp(1j * w * x) - complete * np.exp(-w * w / 2)) * np.exp(-x * x / 2) / np.pi**0.25


def morlet2(M: int, s: float, w: float = 5) -> Any:
    x = _centred(M) / s
    return np.exp(1j * w * x - x * x / 2) / (np.sqrt(s) * np.pi**0.25)


def cwt(data: Any, wavelet: Any, widths: Any) -> Any:
    shapes = (wavelet(int(min(10 * width, len(data))), width) for width in widths)
    return np.stack([scipy.signal.convolve(data, each[::-1].conj(), "same") for each in shapes])


def members() -> Members:
    ours = lfilter, lfiltic, lfilter_zi, sosfilt, sosfilt_zi, firls, ricker, morlet, morlet2, cwt
    return members_of("signal", {each.__name__: each for each in ours})
