"""Run by test_under_the_plugin.py with `pytest --lanewise`, since a stand-in cannot be undone."""

import copy
import gc
import io
import multiprocessing
import os
import pickle
import threading
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numba import cuda
from torch import nn

import lanewise as lw

torch.set_num_threads(1)  # Its threads spin, which is slow beside other tests.
CUDA, CPU = torch.device("cuda:0"), torch.device("cpu")
NAMES = {"torch": torch, "F": F, "nn": nn, "np": np, "copy": copy, "pickle": pickle}


def run(code):
    """`d` is on the device and `h` on the host. `di` and `hi` are indices; `ds`, `hs` scalars."""
    host = {"": torch.arange(6.0).view(2, 3), "i": torch.tensor([1, 0]), "s": torch.tensor(2)}
    names = {f"h{suffix}": tensor for suffix, tensor in host.items()}
    names |= {f"d{suffix}": tensor.cuda() for suffix, tensor in host.items()}
    *statements, expression = code.split("; ")
    scope = NAMES | names
    exec("\n".join(statements), scope)
    result = eval(expression, scope)
    assert all(tensor.is_cuda == name.startswith("d") for name, tensor in names.items())
    return result


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


ON_THE_DEVICE = """
    h.cuda()
    h.cuda(0, non_blocking=True)
    h.to("cuda")
    h.to(0)
    h.to(device=torch.device(0), dtype=torch.half)
    h.to("cuda:0", torch.int32, True)
    h.to(d)
    h.type_as(d)
    h.type(torch.cuda.LongTensor)
    h.type(d.type())
    torch.cuda.FloatTensor(2, 3)
    torch.cuda.IntTensor([1, 2])
    torch.zeros(0, device="cuda")
    torch.arange(hs, device=d.device)
    torch.randn(3, device="cuda")
    torch.hann_window(4, device="cuda")
    torch.tensor([1, 2], device="cuda")
    torch.as_tensor(np.ones(2), device="cuda")
    torch.as_tensor(h, device="cuda")
    torch.asarray(d, dtype=torch.int8)
    torch.ones_like(h, device="cuda")
    torch.rand_like(d)
    d.new_zeros(hs)
    d.new_tensor([1])
    d.new(3)
    d.double()
    d.to(torch.int8)
    d.type(torch.int8)
    d.T[1:].data
    d.sort().indices
    d.split(1)[1]
    d * hs
    hs / d
    d[hi]
    d[:, :hs]
    d.view(hi[:1], -1)
    d.copy_(h)
    d[0] = h[1]; d
    d[hi] = 1; d
    torch.cat([d, d])
    torch.add(d, 1, out=torch.empty(0, device="cuda"))
    torch.where(d > 1, d, hs)
    torch.broadcast_tensors(h, d)[1]
    torch._foreach_neg([h, d])[1]
    F.softmax(d, 0)
    d.to_sparse().t().T
    d.to_sparse().cpu().cuda().to_dense()
    torch.sparse_coo_tensor(hi[None], hi, (2,), device="cuda", check_invariants=True).to_dense()
    torch.vmap(lambda row: row + torch.ones(3, device=row.device))(d)
    torch.func.grad(lambda x: (x * d).sum())(d)
    torch.distributions.Normal(d, 1.0).sample()
    copy.deepcopy(d)
    pickle.loads(pickle.dumps(nn.Parameter(d)))
    torch.from_dlpack(d)
    torch.utils.dlpack.from_dlpack(torch.utils.dlpack.to_dlpack(d))
    nn.LazyLinear(2).cuda()(d)
    nn.DataParallel(nn.Linear(3, 2).to(0))(h)
    nn.utils.rnn.pack_padded_sequence(d, hi + 1, batch_first=True).data
    nn.GRU(1, 2).cuda()(nn.utils.rnn.pack_padded_sequence(d[..., None], hi + 1, True))[1]
    F.ctc_loss(d[:, None].log_softmax(2), di[None, :1], hi[:1] + 1, hi[:1])
"""
ON_THE_HOST = """
    h + 1
    d.cpu()
    d.to("cpu", torch.half)
    d.to(h)
    d.type(torch.FloatTensor)
    torch.zeros(ds, 2)
    torch.tensor([ds, ds])
    torch.as_tensor(d, device="cpu")
    torch.zeros_like(d, device="cpu")
    h.copy_(d)
    h[ds - 1]
    h[0, 0] = ds; h
    h.view(ds, -1)
    h.pin_memory()
    torch.empty(2, pin_memory=True)
    torch.broadcast_tensors(h, d)[0]
    torch._foreach_neg([h, d])[0]
    torch.from_dlpack(h)
    nn.utils.rnn.pack_padded_sequence(d, hi + 1, batch_first=True).batch_sizes
"""
REFUSED = {
    RuntimeError: """
        d + h
        ds * h
        hs.add_(ds)
        torch.add(d, d, out=h)
        torch.stack([ds, hs])
        torch.equal(d, h)
        h[di]
        d[di] = h; d
        d.gather(0, hi[None])
        nn.Linear(3, 2)(d)
        F.cross_entropy(d, hi)
        torch._foreach_add([d], [h])
        di[None] @ di
        h.cuda(1)
        torch.ones(1, device="cuda:1")
        d.pin_memory()
        torch.randn(2, device="cuda", generator=torch.Generator())
        h.normal_(generator=torch.Generator("cuda"))
        d.grad = h; d
        (d.requires_grad_() * 2).backward(h)
        d.requires_grad_().__cuda_array_interface__
    """,
    TypeError: """
        d.numpy()
        np.asarray(d)
        np.sin(d)
        np.array([ds, ds])
    """,
    AttributeError: "h.__cuda_array_interface__",
}


@pytest.mark.parametrize("code", lines(ON_THE_DEVICE))
def test_on_the_device(code):
    result = run(code)
    assert result.device == CUDA and result.is_cuda and result.get_device() == 0


@pytest.mark.parametrize("code", lines(ON_THE_HOST))
def test_on_the_host(code):
    result = run(code)
    assert result.device == CPU and result.is_cpu and not result.is_cuda


@pytest.mark.parametrize("error, code", [(e, c) for e in REFUSED for c in lines(REFUSED[e])])
def test_what_a_gpu_refuses(error, code):
    with pytest.raises(error):
        run(code)


def test_a_move_copies_and_staying_does_not():
    host = np.zeros(3, "f4")
    moved = [torch.from_numpy(host).cuda(), torch.as_tensor(host, device="cuda")]
    moved.append(moved[0].new(host))
    for tensor in moved:
        assert tensor.cuda() is tensor.to("cuda") is torch.as_tensor(tensor) is tensor
        tensor += 1
        tensor.cpu().zero_()
        tensor.numpy(force=True).fill(0)
        assert tensor.tolist() == [1, 1, 1]
    assert not host.any()


def test_what_a_tensor_says_of_itself():
    x = torch.ones(2, device="cuda")
    assert repr(x) == f"{x}" == "tensor([1., 1.], device='cuda:0')" and f"{x[0]:.1f}" == "1.0"
    assert x.type() == "torch.cuda.FloatTensor" and type(x) is torch.Tensor
    assert isinstance(x, torch.cuda.FloatTensor) and not isinstance(x.cpu(), torch.cuda.FloatTensor)
    assert x.cpu().pin_memory().is_pinned() and not x.cpu().is_pinned()


def test_default_devices():
    with torch.device("cuda"):
        assert nn.Linear(2, 2).weight.is_cuda and torch.get_default_device() == CUDA
        with torch.device("cpu"):
            assert torch.ones(1).is_cpu
        assert torch.tensor([1]).is_cuda and torch.ones(1, device="cpu").is_cpu
    torch.set_default_device("cuda")
    assert torch.ones(1).is_cuda
    torch.set_default_device(None)
    assert torch.ones(1).is_cpu and torch.ones(1).cuda().is_cuda


@cuda.jit
def multiply(a, b, out):
    i = cuda.grid(1)
    if i < out.size:
        out.flat[i] = a.flat[i] * b.flat[i]


def product(a, b):
    assert a.is_cuda and b.is_cuda
    out = torch.empty(a.shape, device=a.device)
    stream = cuda.external_stream(torch.cuda.current_stream().cuda_stream)
    multiply[1, 64, stream](cuda.as_cuda_array(a.detach()), b.detach(), out)
    return out


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return product(x, x)

    @staticmethod
    def backward(ctx, gradient):
        return 2 * product(gradient.contiguous(), *ctx.saved_tensors)


@pytest.mark.parametrize("optimiser", [torch.optim.SGD, torch.optim.AdamW])
def test_training_with_a_kernel_matches_the_host(optimiser):
    from torch.utils.checkpoint import checkpoint

    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.randn(16, 3), torch.randint(2, (16,)))
    first = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))

    def train(device, square):
        model = copy.deepcopy(first).to(device)
        steps = optimiser(model.parameters(), lr=0.1, weight_decay=0.1)
        for x, y in torch.utils.data.DataLoader(data, 8, pin_memory=device == "cuda"):
            steps.zero_grad()
            out = checkpoint(lambda x: square(model(x)), x.to(device), use_reentrant=False)
            F.cross_entropy(out, y.to(device)).backward()
            assert nn.utils.clip_grad_norm_(model.parameters(), 0.5).device.type == device
            steps.step()
        assert {p.grad.device.type for p in model.parameters()} == {device}
        return model[2].weight

    torch.testing.assert_close(train("cuda", Square.apply).cpu(), train("cpu", torch.square))


def test_gradients_stay_on_their_own_side_of_a_move():
    x, seed, seen = torch.ones(3, requires_grad=True), torch.ones(3), []
    y = x.cuda()
    y.register_hook(seen.append)
    Square.apply(y).cpu().backward(seed, retain_graph=True)
    assert seen[0].is_cuda and x.grad.is_cpu and seed.is_cpu and x.grad.tolist() == [2, 2, 2]
    assert [each.device for each in torch.autograd.grad(y.sum(), [x, y])] == [CPU, CUDA]
    a, b = torch.tensor(1.0, requires_grad=True), torch.tensor(1.0, device=0, requires_grad=True)
    (a + b).backward()
    assert b.grad.is_cuda and a.grad.is_cpu


def test_a_backward_that_forgets_the_device_fails():
    class Forgetful(Square):
        backward = staticmethod(lambda ctx, gradient: torch.ones(gradient.shape))

    with pytest.raises(RuntimeError, match="expected device cuda:0 but got cpu"):
        Forgetful.apply(torch.ones(2, device="cuda", requires_grad=True)).sum().backward()


def test_a_custom_operator_runs_the_kernel_of_its_device():
    @torch.library.custom_op("cases::square", mutates_args=(), device_types="cuda")
    def square(x: torch.Tensor) -> torch.Tensor:
        return product(x, x)

    square.register_autograd(
        lambda ctx, gradient: 2 * product(gradient.contiguous(), *ctx.saved_tensors),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    x = torch.tensor([3.0], device="cuda", requires_grad=True)
    square(x).backward()
    assert x.grad.item() == 6
    with pytest.raises(NotImplementedError, match="CPU"):
        square(x.cpu())
    square.register_kernel("cpu", lambda x: -x)
    assert (square(x).item(), square(x.cpu()).item()) == (9, -3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_and_compile_keep_the_device():
    model, x = nn.Linear(2, 2).cuda(), torch.ones(2, device="cuda")
    compiled = torch.compile(model, backend="eager")
    for made in (torch.jit.script(model), torch.jit.trace(model, x), compiled):
        assert torch.equal(made(x), model(x)) and made(x).is_cuda


def test_files_remember_the_device():
    file = io.BytesIO()
    device = torch.arange(4.0).cuda()
    torch.save([device, device[2:], torch.ones(1)], file)
    for where, expected in ((None, [1, 1, 0]), ("cpu", [0, 0, 0]), (CUDA, [1, 1, 1])):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=where)
        loaded[0] += 1
        assert [each.is_cuda for each in loaded] == expected and loaded[1].tolist() == [3, 4]
    assert pickle.loads(ForkingPickler.dumps(device)).is_cuda


def test_the_devices_random_numbers_are_its_own():
    def draws(*devices):
        torch.manual_seed(5)
        return [F.dropout(torch.rand(9, device=device)).tolist() for device in devices]

    on_host, on_device = draws("cpu", "cuda")
    assert draws("cuda", "cpu") == [on_device, on_host] and on_host != on_device
    state = torch.cuda.get_rng_state()
    first = torch.randn(3, device="cuda")
    torch.cuda.set_rng_state(state)
    assert torch.equal(first, torch.randn(3, device="cuda")) and torch.cuda.initial_seed() == 5
    own = torch.Generator(device="cuda").manual_seed(5)
    assert own.device.type == "cuda" and isinstance(torch.default_generator, torch.Generator)
    assert F.dropout(torch.rand(9, device="cuda", generator=own), 0).tolist() != on_host


def test_autocast_follows_the_device():
    model, x = nn.Linear(2, 2).cuda(), torch.ones(1, 2, device="cuda")
    steps, scaler = torch.optim.SGD(model.parameters(), 1), torch.amp.GradScaler(init_scale=8)
    with torch.autocast("cuda"):
        out = model(x)
        assert (out.dtype, out.softmax(1).dtype) == (torch.float16, torch.float32)
        assert (x.cpu() @ x.cpu().T).dtype == torch.float32
    with torch.autocast("cpu"):
        assert model(x).dtype == torch.float32
    before = model.bias.clone()
    scaler.scale(out.float().sum()).backward()
    scaler.step(steps)
    scaler.update()
    torch.testing.assert_close(model.bias, before - 1)


def test_streams_events_and_memory():
    side, (start, end) = torch.cuda.Stream(), [torch.cuda.Event(enable_timing=True) for _ in "ab"]
    gc.collect()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    with torch.cuda.device(0), torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side != torch.cuda.default_stream()
        start.record()
        x = torch.ones(1024, device="cuda")
        x.record_stream(side)
    with pytest.raises(ValueError, match="recorded"):
        start.elapsed_time(end)
    torch.cuda.current_stream().wait_stream(side)
    assert start.elapsed_time(side.record_event(end)) > 0
    assert torch.cuda.memory_allocated() == before + 4096
    del x
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (
        before,
        before + 4096,
    )
    assert torch.cuda.get_device_capability() == cuda.get_current_device().compute_capability
    with pytest.raises(NotImplementedError, match=r"lacks torch\.cuda\.CUDAGraph"):
        torch.cuda.CUDAGraph()


def test_numbas_arrays_are_shared():
    array = cuda.to_device(np.zeros(3, "f4"))
    only_interface = type(
        "Foreign", (), {"__cuda_array_interface__": array.__cuda_array_interface__}
    )
    for tensor in (torch.as_tensor(array, device="cuda"), torch.as_tensor(only_interface())):
        assert tensor.add_(1).is_cuda
    assert array.copy_to_host().tolist() == [2, 2, 2]
    assert cuda.is_cuda_array(tensor) and not cuda.is_cuda_array(tensor.cpu())


def test_cupys_arrays_are_shared_both_ways():
    import cupy

    array = cupy.zeros(2)
    tensors = torch.as_tensor(array), torch.from_dlpack(array), torch.from_dlpack(array.toDlpack())
    for tensor in tensors:
        assert tensor.add_(1).is_cuda
    capsule = torch.utils.dlpack.to_dlpack(tensor)
    for view in (cupy.asarray(tensor), cupy.from_dlpack(tensor), cupy.from_dlpack(capsule)):
        view += 1
    assert array.tolist() == [6, 6] and torch.tensor(array).zero_().is_cuda and array.all()
    with pytest.raises(TypeError):
        cupy.from_dlpack(tensor.cpu())


@pytest.mark.parametrize("groups", [1, 2])
def test_cupys_convolutions_are_pytorchs(groups):
    import cupy.cudnn

    x, w = (
        torch.randn(shape, dtype=torch.float64, device="cuda", requires_grad=True)
        for shape in ((2, 4, 7, 6), (6, 4 // groups, 3, 2))
    )
    how = (1, 2), (2, 1), (1, 3), groups
    y = F.conv2d(x, w, None, how[1], how[0], *how[2:])
    expected = y, *torch.autograd.grad(y, [x, w], y)
    x, w, y = (cupy.asarray(each.detach()) for each in (x, w, y))
    found = [cupy.ones_like(each) for each in (y, x, w)]
    cupy.cudnn.convolution_forward(x, w, None, found[0], *how, auto_tune=True)
    cupy.cudnn.convolution_backward_data(w, y, None, found[1], *how)
    cupy.cudnn.convolution_backward_filter(x, y, found[2], *how)
    torch.testing.assert_close(list(map(torch.as_tensor, found)), list(expected))


def test_a_thread_has_the_device():
    x, results = torch.ones(1, device="cuda"), []
    thread = threading.Thread(target=lambda: results.append(x + torch.ones(1).cuda()))
    thread.start()
    thread.join()
    assert results[0].is_cuda


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fork_loses_the_device():
    x = torch.ones(1, device="cuda")

    def child():
        with pytest.raises(RuntimeError, match="forked subprocess"):
            x + 1
        os._exit(7)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 7


def test_an_operation_made_of_kernels():
    @cuda.jit
    def cube(x, out):
        out[cuda.grid(1)] = x[cuda.grid(1)] ** 3

    @lw.torch_op
    def cubes(x):
        assert x.is_cuda
        first, second = torch.empty(3, device="cuda"), torch.empty_like(x)
        cube[1, 3](cuda.as_cuda_array(x * 2), first)
        cube[1, 3](x, second)
        return first + second

    x = torch.arange(3.0, device="cuda", requires_grad=True)
    out = cubes(x)
    out.sum().backward()
    assert out.is_cuda and x.grad.is_cuda and x.grad.tolist() == [0, 27, 108]
    found = torch.func.grad(lambda x: cubes(x).sum())(x.detach())
    assert found.is_cuda and found.equal(x.grad)
