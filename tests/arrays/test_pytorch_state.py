"""What PyTorch sees of kernels: writes for autograd, and tracing, transforms and forward mode."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import lanewise as lw
from lanewise import algorithms, cuda, sycl

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@cuda.jit(device=True)
def tail(array):
    return array[1:]


@cuda.jit
def double(source, out):
    i = cuda.grid(1)
    if i == 0:
        out[0] = 2 * source[0]
    elif i < out.size:
        tail(out)[i - 1] = 2 * tail(source)[i - 1]


def doubled(x):
    out = torch.zeros_like(x)
    double[1, 8](x, out)
    return out


@pytest.fixture(autouse=True)
def warm_fast_path():
    doubled(torch.ones(4))
    double[1, 8](lw.asarray(torch.ones(4)), lw.asarray(torch.ones(4)))


def changed(write):
    """Whether autograd was told of a change to the first tensor, and to the second."""
    source, out = torch.ones(4), torch.ones(4)
    write(source, out)
    return source._version > 0, out._version > 0


@cuda.jit
def double_pair(pair):
    double_item(pair[0], pair[1], cuda.grid(1))


@cuda.jit(device=True)
def double_item(source, out, i):
    cuda.atomic.add(out, i, sycl.AtomicRef(source, i).load())


@sycl.kernel
def double_by_item(item, source, out):
    out[item.get_id(0)] = 2 * source[item.get_id(0)]


@lw.entry("void(float32[:], float32[:])")
def double_entry(source, out):
    double[1, 8](source, out)


@lw.entry("void(float32[:], float32[:], int64)")
def write_in_entry(source, out, way):
    if way == 0:
        out[1:][0] = source.sum()
    elif way == 1:
        out += source
    else:
        out.fill(source[0])


WRITES = {
    "launch": lambda x, out: double[1, 8](x, out),
    "keywords": lambda x, out: double[1, 8](out=out, source=x),
    "tuple": lambda x, out: double_pair[1, 4]((x, out)),
    "view": lambda x, out: double[1, 8](x[1:], out[1:].detach()),
    "wrappers": lambda x, out: double[1, 8](lw.from_dlpack(x), cuda.as_cuda_array(out)[:]),
    "NumPy's view": lambda x, out: double[1, 8](x, np.asarray(lw.from_dlpack(out))[:2]),
    "captured": lambda x, out: cuda.jit(lambda: out.fill(x[0]))[1, 1](),
    "sycl": lambda x, out: sycl.call_kernel(double_by_item, sycl.Range(4), x, out),
    "entry": double_entry,
    "entry's assignment": lambda x, out: write_in_entry(x, out, 0),
    "entry's operator": lambda x, out: write_in_entry(x, out, 1),
    "entry's fill": lambda x, out: write_in_entry(x, out, 2),
    "algorithm": lambda x, out: algorithms.transform(x, abs, out=out),
    "by way of a copy": lambda x, out: algorithms.transform(x, abs, dtype="f8", out=out),
    "ufunc": lambda x, out: cuda.vectorize(lambda v: v + v)(x, out=out),
    "assignment": lambda x, out: lw.from_dlpack(out).__setitem__(slice(2), x[:2]),
    "fill": lambda x, out: lw.from_dlpack(out).fill(x[0]),
    "copy_to_device": lambda x, out: lw.from_dlpack(out).copy_to_device(x),
    "copy_to_host": lambda x, out: cuda.to_device(x).copy_to_host(np.asarray(lw.from_dlpack(out))),
}


@pytest.mark.parametrize("way", WRITES)
def test_autograd_hears_of_writes_and_of_nothing_else(way):
    assert [changed(WRITES[way]) for _ in range(2)] == [(False, True)] * 2


def test_writes_on_any_device_stop_a_stale_backward(anywhere):
    weight, saved = torch.ones(4, requires_grad=True), torch.arange(4.0)
    loss = (weight * saved).sum()
    doubled(saved)
    loss.backward(retain_graph=True)
    double[1, 8](torch.ones(4), saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_fast_path_tells_autograd_too(monkeypatch):
    monkeypatch.setattr(double, "_launch", None)
    assert changed(WRITES["launch"]) == changed(WRITES["wrappers"]) == (False, True)
    with torch.inference_mode():
        assert doubled(torch.ones(4)).tolist() == [2] * 4


def test_an_array_that_is_chosen_at_run_time_counts_as_written():
    @cuda.jit
    def alternate(first, second, third):
        for _ in range(int(third[0])):
            first, second = second, first
        first[0] = 0

    tensors = torch.ones(1), torch.ones(1), torch.ones(1)
    alternate[1, 1](*tensors)
    assert [tensor._version for tensor in tensors] == [1, 1, 0]


class Doubling(torch.nn.Module):
    def forward(self, x):
        return doubled(x)


TRACERS = {
    "jit.trace": torch.jit.trace,
    "make_fx": lambda function, x: make_fx(function)(x),
    "make_fx before dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
    "make_fx with fakes": lambda function, x: make_fx(function, tracing_mode="fake")(x),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_tracing_is_refused(tracer):
    earlier = lw.asarray(torch.ones(4)), lw.asarray(torch.ones(4))
    for function in (doubled, lambda x: double[1, 8](*earlier), lambda x: algorithms.reduce(x)):
        with pytest.raises(BufferError, match=r"PyTorch is tracing.*custom_op"):
            TRACERS[tracer](function, torch.ones(4))
    with pytest.raises(BufferError, match="tracing"):
        TRACERS[tracer](lambda x: earlier[1].fill(3), torch.ones(4))


def test_tensors_without_data_are_refused_by_name():
    x = torch.ones(4)
    with torch._subclasses.FakeTensorMode() as mode:
        fake = mode.from_tensor(x)
    for reason, attempt in [
        ("torch.export", lambda: torch.export.export(Doubling(), (x,))),
        ("symbolic_trace", lambda: torch.fx.symbolic_trace(doubled)),
        ("fake or functional", lambda: double[1, 8](fake, x)),
        ("fake or functional", lambda: double[1, 8](x, torch._to_functional_tensor(x))),
        ("torch.func", lambda: torch.func.vmap(doubled)(torch.ones(2, 4))),
        ("torch.func", lambda: torch.func.grad(lambda x: doubled(x).sum())(x)),
        ("torch.func", lambda: torch.func.jvp(doubled, (x,), (x,))),
        ("torch.func", lambda: torch.func.functionalize(doubled)(x)),
    ]:
        with pytest.raises(BufferError, match=reason):
            attempt()


def test_a_dual_tensor_is_refused_and_others_are_not():
    with forward_ad.dual_level():
        plain, dual = torch.ones(4), forward_ad.make_dual(torch.ones(4), torch.ones(4))
        for args in [(dual, plain), (plain, dual), (plain[1:], dual[1:])]:
            with pytest.raises(BufferError, match=r"dual.*tangent"):
                double[1, 8](*args)
        assert doubled(dual.detach()).tolist() == [2] * 4


class Double(torch.autograd.Function):
    forward = staticmethod(lambda x: doubled(x.detach()))
    setup_context = staticmethod(lambda ctx, inputs, output: None)
    backward = jvp = staticmethod(lambda ctx, x: Double.apply(x.contiguous()))
    vmap = staticmethod(lambda info, dims, x: (Double.apply(x.flatten()).view_as(x), dims[0]))


def test_the_remedies_that_the_messages_give_work():
    custom = torch.library.custom_op(
        "lanewise_tests::double", doubled, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    custom.register_fake(torch.empty_like)
    x, want = torch.arange(4.0), [0, 2, 4, 6]
    for trace in TRACERS.values():
        assert trace(lambda x: custom(x), torch.ones(4))(x).tolist() == want
    assert torch.jit.trace(lambda x: Double.apply(x), torch.ones(4))(x).tolist() == want
    assert torch.func.jvp(Double.apply, (x,), (x,))[1].tolist() == want
    assert torch.func.grad(lambda y: Double.apply(y) @ x)(x).tolist() == want
    assert torch.func.vmap(Double.apply)(x.view(2, 2)).flatten().tolist() == want
    with forward_ad.dual_level():
        result = Double.apply(forward_ad.make_dual(x, x))
        assert forward_ad.unpack_dual(result).tangent.tolist() == want


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_modes_that_only_watch_let_a_launch_run():
    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            return function(*args, **kwargs or {})

    with FlopCounterMode(display=False):
        assert doubled(torch.ones(4)).tolist() == [2] * 4
    with Watching(), pytest.warns(RuntimeWarning, match="Watching does not see"):
        assert doubled(torch.ones(4)).tolist() == [2] * 4


def test_first_calls_under_torch_compile():
    kernel, ufunc = cuda.jit(double.py_func), cuda.vectorize(lambda v: v + v)

    @torch.compile(backend="aot_eager")
    def step(x):
        first, second, third = torch.zeros_like(x), torch.zeros_like(x), torch.zeros_like(x)
        kernel.forall(4)(x + 1, first)
        algorithms.inclusive_scan(first * 1, out=second)
        ufunc(second, out=third)
        sycl.call_kernel(double_by_item, sycl.Range(4), lw.asarray(third), first)
        array = cuda.to_device(first)
        array[0] = algorithms.reduce(x)
        lw.from_dlpack(second)[1:] = array[:3]
        return second + torch.from_dlpack(array)

    assert step(torch.arange(4.0)).tolist() == [8, 30, 72, 128]
    assert step(torch.ones(4)).tolist() == [8, 36, 80, 112]


def test_a_warning_names_the_users_line_though_dynamo_is_loaded():
    pytest.importorskip("torch._dynamo")
    kernel = cuda.jit("void(int64)")(lambda n: None)
    with pytest.warns(lw.LossyCastWarning) as caught:
        kernel[1, 1](2.5)
    assert caught[0].filename == __file__
