"""Each operation is compared with the same function written in PyTorch alone."""

import copy
import gc
import math
import pickle
import runpy
import weakref
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import lanewise as lw
from lanewise import cuda

torch.set_num_threads(1)


@cuda.jit
def wave_kernel(x, y, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = math.sin(x[i]) * y[i]


@cuda.jit
def square_kernel(x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] *= x[i]


@cuda.jit
def rows_kernel(x, scale, sums, counts):
    i = cuda.grid(1)
    if i < x.shape[0]:
        for j in range(x.shape[1]):
            sums[i] += scale * x[i, j] ** 2
            counts[i] += x[i, j] > 0


def wave(x, y):
    out = x.new_empty(x.shape)
    wave_kernel[math.ceil(out.numel() / 32), 32](x, y, out)
    return out


def square(x):
    square_kernel.forall(x.numel(), 32)(x)
    return x


def plain_wave(x, y):
    return x.clone().sin() * y.clone()


def plain_square(x):
    return x.copy_(x.clone() ** 2)


wave_op = lw.torch_op(wave)


class Rows(NamedTuple):
    sums: torch.Tensor
    counts: torch.Tensor


@lw.torch_op
def rows(x, scale=1.0, *, repeats=1):
    result = Rows(x.new_zeros(x.shape[0]), torch.zeros(x.shape[0], dtype=torch.int64))
    for _ in range(repeats):
        rows_kernel[(x.shape[0] + 31) // 32, 32](x, scale, *result)
    return result


def randoms(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(1)
    made = (torch.randn(shape, dtype=dtype, generator=generator) for shape in shapes)
    return [tensor.requires_grad_() for tensor in made]


def assert_same(function, reference, *tensors):
    """In values and gradients. The tensors must not change."""
    before, outcomes = [tensor.detach().clone() for tensor in tensors], []
    for each in (function, reference):
        torch.manual_seed(0)
        out = each(*tensors)
        seed = torch.linspace(1, 2, out.numel()).view(out.shape).to(out.dtype)
        wanted = [tensor for tensor in tensors if tensor.requires_grad]
        outcomes.append([out, *torch.autograd.grad(out, wanted, seed, materialize_grads=True)])
    assert_close(*outcomes)
    assert_close(list(tensors), before)


def test_gradcheck(device):
    assert torch.autograd.gradcheck(wave_op, randoms(3, 3))


def test_other_arguments_and_several_results():
    (x,) = randoms((5, 3))
    result = rows(x, 0.5, repeats=np.int8(3))
    assert type(result) is Rows and result.counts.tolist() == (3 * (x > 0).sum(1)).tolist()
    assert_same(lambda x: rows(x, 0.5, repeats=3).sums, lambda x: 1.5 * (x**2).sum(1), x)


@dataclass(frozen=True)
class Pair:
    first: torch.Tensor
    rest: list


def test_containers_and_methods():
    class Model(torch.nn.Module):
        @lw.torch_op
        def forward(self, pair, *, named):
            return {"out": [wave(pair.first, pair.rest[1] * named["z"]), None], "same": pair.first}

    def through(x, y, z):
        result = Model()(Pair(x, ["text", y]), named={"z": z})
        assert result["out"][1] is None
        return result["out"][0] + result["same"]

    assert_same(through, lambda x, y, z: plain_wave(x, y * z) + x, *randoms(4, 4, 4))
    assert pickle.loads(pickle.dumps(rows)) is rows and rows.__name__ == "rows"


# `w` is a launch that makes a new tensor, and `s` one that squares in place.
MIXED = """
    w(x * 2, y.exp()).sum(0)
    w(x.flip(0).contiguous(), y) + x
    s(x.clone())
    t = w(x, y); t *= y; s(t); t.relu_(); w(t, t)
    t = w(x, y); u = w(t, y); t.zero_(); t[1:3] = x[:2]; u + w(t, x)
    t = x * y; u = t + t; s(t); u * t
    t = x.exp(); u = t + 0; s(u); u * t
    t = w(x, y); t[t > 0] = 0; t[torch.tensor([0, 2])] += y[:2]; w(t, x)
    w(x.view(2, 3).t().reshape(-1), y)
    w(x.view(2, 3).t().contiguous().view(-1), y).view(3, 2).t()
    w(x, y[0].expand(6)) * x.sum()
    w(x, y).unfold(0, 3, 1) ** 2
    w(x, y)[1:].expand(2, 5)
    torch.cat([w(x, y), x]).sort().values
    torch.stack(w(x, y).split(2)) @ y.view(2, 3)
    w(x.float().double(), y.to(x.dtype))
    w(x.bfloat16().double(), y.half().double())
    w(torch.nn.functional.dropout(x), y) * torch.rand(6)
    t = x.new_empty(0); t.resize_(6); t.copy_(x); s(t); t.unsqueeze_(0); t
    z = torch.complex(w(x, y), y); (z.conj() * z[0]).imag + z.conj().imag
    w(x.round(), torch.ones_like(y)) + (y > 0)
    x
"""


@pytest.mark.parametrize("code", [line.strip() for line in MIXED.strip().splitlines()])
def test_tensor_operations_among_launches(code):
    def function(w, s):
        *statements, result = code.split("; ")
        scope = {"torch": torch, "w": w, "s": s}
        exec(f"def f(x, y): {'; '.join([*statements, f'return {result}'])}", scope)
        return scope["f"]

    op = lw.torch_op(function(wave, square))
    assert_same(op, function(plain_wave, plain_square), *randoms(6, 6))


def test_what_autograd_alone_refuses():
    @lw.torch_op
    def overwriting(x, y):
        grown = x.exp()  # Autograd needs this result for its gradient.
        product = torch.mul(square(grown), y, out=torch.empty_like(x))
        return wave(product, y)

    assert_same(overwriting, lambda x, y: plain_wave(x.exp() ** 2 * y, y), *randoms(6, 6))


def test_operations_inside_operations():
    outer = lw.torch_op(lambda x, y: square(wave_op(wave(x, y), x)))
    assert_same(outer, lambda x, y: plain_wave(plain_wave(x, y), x) ** 2, *randoms(6, 6))


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x, x),
        lambda x: (x, x.detach()),
        lambda x: (x.detach(), x),
        lambda x: (x[:4], x[2:]),
        lambda x: (x[::2], x[1::2]),
        lambda x: (x[0].expand(3), x[3:]),
        lambda x: (x[:0], x[:0]),
    ],
)
def test_arguments_that_share_memory(views):
    assert_same(lambda x: wave_op(*views(x)), lambda x: plain_wave(*views(x)), *randoms(6))


def test_nothing_is_copied_and_the_function_runs_once():
    seen = []

    @lw.torch_op
    def watched(x, y):
        out = wave(x, y)
        seen.append([each.data_ptr() for each in (x, y, out)])
        return out

    (both,) = randoms((6, 2))
    x, y = both.unbind(1)
    out = watched(x, y)
    out.sum().backward()
    assert seen == [[each.data_ptr() for each in (x, y, out)]]


@pytest.mark.parametrize("change", [square, lambda x: x.mul_(x.clone())])
def test_an_argument_that_is_overwritten_is_a_copy(change):
    returning = lw.torch_op(lambda x, y: change(x))
    assert_same(returning, lambda x, y: x * x, *randoms(6, 6))
    keeping = lw.torch_op(lambda x, y: wave(x, change(y)))
    with pytest.warns(RuntimeWarning, match="overwrites its argument `y`") as caught:
        assert_same(keeping, lambda x, y: plain_wave(x, y * y), *randoms(6, 6))
    assert caught[0].filename == __file__
    x = torch.full([6], 3.0, dtype=torch.float64)
    assert lw.torch_op(change)(x)[0] == 9 and x[0] == 3


def test_changes_between_the_passes():
    in_place = lw.torch_op(lambda x, y: square(wave(x, y)))
    assert_same(
        lambda x, y: in_place(x, y).sub_(0.1).relu_(),
        lambda x, y: (plain_wave(x, y) ** 2 - 0.1).relu(),
        *randoms(6, 6),
    )
    x, y = (tensor.clone() for tensor in randoms(6, 6))
    out = wave_op(x, y)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_a_result_that_a_later_launch_has_read_may_change():
    @lw.torch_op
    def both(x, y):
        first = wave(x, y)
        return first, wave(first, y)

    def changing(x, y):
        first, second = both(x, y)
        return first.mul_(3) + second

    def plain(x, y):
        return 3 * plain_wave(x, y) + plain_wave(plain_wave(x, y), y)

    assert_same(changing, plain, *randoms(6, 6))


def test_the_tape_lives_as_long_as_the_graph():
    kept = []

    @lw.torch_op
    def watched(x, y):
        inner = wave(x, y)
        kept.append(weakref.ref(inner.untyped_storage()))
        return wave(inner, y)

    x, y = randoms(6, 6)
    gc.disable()  # Training must not wait for the collector.
    try:
        for context in (torch.no_grad, torch.inference_mode):
            with context():
                assert not watched(x, y).requires_grad and kept[-1]() is None
        total = watched(x, y).sum()
        first = torch.autograd.grad(total, x, retain_graph=True)
        assert kept[-1]() is not None
        assert_close(torch.autograd.grad(total, x), first)
        assert kept[-1]() is None
    finally:
        gc.enable()


def test_transforms():
    x, y = (tensor.detach() for tensor in randoms((3, 4), 4))
    func = torch.func

    def transformed(f):
        def total(x, y):
            return f(x, y).sum()

        mapped = func.vmap(f, (0, None))
        return [
            func.grad(total, (0, 1))(x[0], y),
            func.vmap(func.grad(total, 1), (0, None))(x, y),
            func.grad(lambda y: mapped(x, y).sum())(y),
            func.jacrev(f)(x[0], y),
        ]

    def ours(x, y):
        return wave(x.exp() * y, y)

    assert_close(transformed(lw.torch_op(ours)), transformed(lambda x, y: (x.exp() * y).sin() * y))
    assert_same(func.vmap(wave_op, 1), func.vmap(plain_wave, 1), *randoms((3, 2), (3, 2)))


def test_derivatives_that_are_refused():
    x, y = randoms(4, 4)
    (first,) = torch.autograd.grad(wave_op(x, y).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        first.sum().backward()
    x, y = x.detach(), y.detach()
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.func.jacrev(torch.func.grad(lambda x: wave_op(x, y).sum()))(x)
    with pytest.raises(NotImplementedError, match="no forward mode"):
        torch.func.jvp(wave_op, (x, y), (x, y))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError):
        wave_op(torch.autograd.forward_ad.make_dual(x, y), y)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x * x.max().item(), ValueError, "into a Python number"),
        (lambda x: x * float(wave(x, x)[0]), ValueError, "into a Python number"),
        (lambda x: torch.from_numpy(x.numpy() * 2), ValueError, "into a NumPy array"),
        (lambda x: torch.tensor(wave(x, x).tolist()), ValueError, "or a list"),
        (lambda x: torch.tensor([x[0], x[1]]), ValueError, "torch.stack"),
        (lambda x: torch.full([2], x[0]), ValueError, "into a Python number"),
        (copy.deepcopy, ValueError, "Use `clone`"),
        (lambda x: x * WEIGHT, ValueError, "not among its arguments"),
        (lambda x: wave(x, WEIGHT), BufferError, "requires grad"),
        (lambda x: wave(x, x).resize_(99), ValueError, "has resized a tensor"),
        (lambda x: None, TypeError, "it returned None"),
        (lambda x: (x, np.ones(3)), TypeError, "it returned a ndarray"),
    ],
)
def test_no_gradient_is_lost_in_silence(function, error, message):
    with pytest.raises(error, match=message):
        lw.torch_op(function)(*randoms(6))


(WEIGHT,) = randoms(6)


def test_values_may_steer_the_function():
    @lw.torch_op
    def shrink(x):
        x = x.tanh()
        while x.abs().max() > 0.3:
            square(x)
        return x[: (x >= 0).sum().item()]

    assert torch.autograd.gradcheck(shrink, randoms(3))
    with pytest.warns(RuntimeWarning, match="does not stop its gradient"):
        assert_same(lw.torch_op(lambda x, y: wave(x.detach(), y)), plain_wave, *randoms(6, 6))
    with pytest.raises(TypeError, match="takes a host function"):
        lw.torch_op(wave_kernel)


def test_numpy_arrays_among_the_tensors():
    def filled(x, y):
        wave_kernel[1, 32](x, y, out := np.empty(6))
        return out

    op = lw.torch_op(lambda x, y: wave(torch.from_numpy(filled(x, y)), filled(y, x)))
    assert_same(op, lambda x, y: plain_wave(plain_wave(x, y), plain_wave(y, x)), *randoms(6, 6))
    with pytest.warns(RuntimeWarning, match="`wave_kernel` fills a NumPy array"):
        lw.torch_op(lambda x: torch.from_numpy(2 * filled(x, x)))(*randoms(6))


def test_lanewise_arrays_among_the_tensors():
    copying = lw.torch_op(lambda x, y: wave(torch.from_dlpack(lw.asarray(x).copy()), x * y))
    assert_same(copying, lambda x, y: plain_wave(x, x * y), *randoms(6, 6))
    scaled = lw.torch_op(lambda x: rows.__wrapped__(x, float(lw.asarray(x)[0, 0])).sums)
    with pytest.warns(RuntimeWarning, match="the host had read a number"):
        scaled(*randoms((5, 3))).sum().backward()


def test_a_graph_that_was_traced_without_gradients_gives_them():
    graph = make_fx(lambda x, y: wave_op(x, y))(*(each.detach() for each in randoms(6, 6)))
    assert_same(graph, plain_wave, *randoms(6, 6))


def test_the_limit_of_the_tape():
    op = lw.torch_op(max_bytes=60)(lambda x: square(square(x.clone())))
    (x,) = randoms(6)
    assert_close(op(x.detach()), x**4)
    with pytest.raises(MemoryError, match="its limit is 60"):
        op(x)


def test_checkpoint():
    def saving(x, y):
        return checkpoint(lambda x, y: wave_op(wave_op(x, y), y), x, y, use_reentrant=False)

    assert_same(saving, lambda x, y: plain_wave(plain_wave(x, y), y), *randoms(6, 6))


def test_opcheck():
    report = torch.library.opcheck(rows, (*randoms((5, 3)), 0.5), {"repeats": 2})
    assert len(report) == 4 and set(report.values()) == {"SUCCESS"}


def test_one_graph_serves_all_sizes():
    runs, graphs = [], []

    @lw.torch_op
    def counted(pair, kernel, sign):
        runs.append(type(pair.first) is torch.Tensor)
        out = torch.empty_like(pair.first)
        kernel.forall(len(out), 32)(pair.first * pair.rest[0], pair.rest[1], out)
        return {"out": -out if sign == "minus" else out}

    def backend(graph, examples):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    @torch.compile(fullgraph=True, dynamic=True, backend=backend)
    def model(x, y):
        return counted(Pair(x.cos(), [x.shape[0], y]), wave_kernel, "minus")["out"].relu_()

    for size in (5, 40, 77):
        plain = lambda x, y: (-plain_wave(x.cos() * size, y)).relu()  # noqa: E731
        assert_same(model, plain, *randoms(size, size))
    assert len(graphs) == 1
    assert sum(runs) == 3


def test_shapes_without_values():
    @cache
    def table():
        squares = np.arange(6.0)
        square_kernel[1, 32](squares)
        return squares

    x = torch.empty(6, dtype=torch.float64, device="meta")
    for function in (wave, lambda x, y: wave(x, table()), lambda x, y: wave(x, lw.asarray(y))):
        out = lw.torch_op(function)(x, x)
        assert out.is_meta and out.shape == (6,)
    assert table()[3] == 9  # A launch that needs no values is not skipped.

    steered = lw.torch_op(lambda x: x[:2] if x.sum() > 0 else x[2:4])
    with pytest.raises(RuntimeError, match="register_fake"):
        steered(x)
    steered.register_fake(lambda x: x.new_empty(2))
    assert steered(x).shape == (2,)


def test_the_example_fits_its_picture():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fit_splats.py"))
    torch.manual_seed(0)
    picture = example["sunset"](16)
    errors = [(image - picture).square().mean() for image in example["fit"](picture, 60, 20)]
    assert errors[-1] < errors[0] / 2
