"""The convolutions of `cupy.cudnn`. CuPy 14 dropped the module, but sigpy still needs it.

As in cuDNN, they are cross-correlations. Data is (batch, channel, *space), and a filter is
(output channel, input channel of its group, *space).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise.stand_ins.cupy.arrays.crossing import operand


def _taps(
    x: Any, w: Any, y: Any, pad: Any, stride: Any, dilation: Any, groups: int
) -> Iterator[Any]:
    """For each group and each place in the filter, the indices of the padded data, of the filter
    and of the output that meet there."""
    rows = list(zip(x.shape[2:], w.shape[2:], pad, stride, dilation, strict=True))
    space = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, p, s, d in rows]
    if x.shape[1] != groups * w.shape[1] or y.shape != (len(x), len(w), *space):
        raise ValueError(f"data of {x.shape} and a filter of {w.shape} do not give {y.shape}")
    inputs, outputs, everything = w.shape[1], len(w) // groups, slice(None)
    for group in range(groups):
        taken = slice(group * inputs, (group + 1) * inputs)
        made = slice(group * outputs, (group + 1) * outputs)
        for place in np.ndindex(w.shape[2:]):
            steps = zip(place, dilation, stride, space, strict=True)
            window = [slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in steps]
            yield (everything, taken, *window), (made, everything, *place), (everything, made)


def _padded(x: Any, pad: Any) -> Any:
    return np.pad(x, [(0, 0), (0, 0), *((width, width) for width in pad)])


def _start(out: Any, bias: Any) -> None:
    out[...] = 0 if bias is None else operand(bias).reshape(-1, *[1] * (out.ndim - 2))


def convolution_forward(
    x: Any, W: Any, b: Any, y: Any, pad: Any, stride: Any, dilation: Any, groups: int, **tuning: Any
) -> None:
    x, w, y = map(operand, (x, W, y))
    padded = _padded(x, pad)
    _start(y, b)
    for of_x, of_w, of_y in _taps(x, w, y, pad, stride, dilation, groups):
        y[of_y] += np.einsum("ni...,oi->no...", padded[of_x], w[of_w])


def convolution_backward_data(
    W: Any, x: Any, b: Any, y: Any, pad: Any, stride: Any, dilation: Any, groups: int, **tuning: Any
) -> None:
    """`x` is the output's gradient, and `y` receives the data's."""
    w, gradient, data = map(operand, (W, x, y))
    padded = _padded(np.zeros_like(data), pad)
    for of_x, of_w, of_y in _taps(data, w, gradient, pad, stride, dilation, groups):
        padded[of_x] += np.einsum("no...,oi->ni...", gradient[of_y], w[of_w])
    _start(data, b)
    inside = (slice(width, width + n) for width, n in zip(pad, data.shape[2:], strict=True))
    data += padded[:, :, *inside]


def convolution_backward_filter(
    x: Any, gy: Any, gW: Any, pad: Any, stride: Any, dilation: Any, groups: int, **tuning: Any
) -> None:
    x, gradient, w = map(operand, (x, gy, gW))
    padded, summed = _padded(x, pad), [0, *range(2, x.ndim)]
    for of_x, of_w, of_y in _taps(x, w, gradient, pad, stride, dilation, groups):
        w[of_w] = np.tensordot(gradient[of_y], padded[of_x], (summed, summed))


__all__ = ["convolution_backward_data", "convolution_backward_filter", "convolution_forward"]
