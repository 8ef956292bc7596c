"""Run by test_under_the_plugin.py with `pytest --lanewise`, since a stand-in cannot be undone."""

import math
import pickle

import dpctl
import dpctl.memory
import dpctl.tensor as dpt
import dpnp
import numba_dpex as dpex
import numpy as np
import pytest
from numba_dpex.core.exceptions import ExecutionQueueInferenceError

SAME_AS_NUMPY = """
    (x * 2 - 1 / (x + 1)) ** 2
    x.T @ x
    x[x > 2]
    x[1, ::-1].astype("i4") << 1
    xp.sum(x, axis=0) + x.mean()
    xp.concatenate([x, xp.ones_like(x)]).reshape(-1)
    xp.where(x > 1, xp.sqrt(x), -x)
    xp.linalg.norm(x - xp.linspace(0, 1, 3))
    xp.fft.fft(x).imag
    xp.insert(x, 1, 9)
"""


@pytest.mark.parametrize("code", SAME_AS_NUMPY.strip().splitlines())
def test_arithmetic_is_numpys_and_follows_the_data(code):
    host, queue = np.arange(6.0).reshape(2, 3), dpctl.get_device_cached_queue("gpu")
    result = eval(code.strip(), {"xp": dpnp, "x": dpnp.asarray(host, sycl_queue=queue)})
    assert type(result) is dpnp.ndarray and result.sycl_queue is queue
    np.testing.assert_allclose(result.asnumpy(), eval(code.strip(), {"xp": np, "x": host}))


def test_an_array_has_a_queue_and_a_kind_of_memory():
    queue = dpctl.SyclQueue("opencl:cpu")
    x = dpt.arange(6, dtype=dpt.int32, usm_type="shared", sycl_queue=queue)
    y = dpt.reshape(x + x, (2, 3))
    assert (type(y), y.usm_type, y.device, y.strides) == (
        dpt.usm_ndarray,
        "shared",
        x.device,
        (3, 1),
    )
    assert y.sycl_device.is_cpu and dpt.zeros(1).sycl_device == dpctl.select_gpu_device()
    assert (x + dpt.ones(6, device=x.device)).usm_type == "device"
    assert dpt.asarray(x) is x and dpt.asnumpy(pickle.loads(pickle.dumps(x)))[5] == 5
    elsewhere, shared = x.to_device("gpu"), dpnp.ndarray((2,), x.dtype, buffer=x[4:])
    x[4:] = np.array([7, 8])
    assert (int(elsewhere[4]), shared.asnumpy().tolist()) == (4, [7, 8])
    memory = dpctl.memory.MemoryUSMShared(x.nbytes)
    queue.memcpy(memory, x.usm_data, x.nbytes)
    assert np.frombuffer(memory, "i4").tolist() == [0, 1, 2, 3, 7, 8]


@pytest.mark.parametrize(
    "code, error, message",
    [
        ("x + np.ones(2)", TypeError, "dpnp needs an array on the device"),
        ("np.ones(2) + x", TypeError, "dpnp needs an array on the device"),
        ("dpnp.sum(np.ones(2))", TypeError, "supported type"),
        ("np.asarray(x)", TypeError, "Implicit conversion"),
        ("x + other", ValueError, "different queues"),
        ("dpex.call_kernel(root, dpex.Range(2), x, other)", ExecutionQueueInferenceError, "queue"),
        ("root[dpex.Range(2)](x, x)", NotImplementedError, "call_kernel"),
        ("dpnp.ones(2, usm_type='far')", ValueError, "device, shared, host"),
        ("dpctl.SyclDevice('gpu:2')", dpctl.SyclDeviceCreationError, "gpu:2"),
        ("dpnp.nditer", AttributeError, "lanewise .* lacks dpnp.nditer"),
        ("__import__('dpctl.program')", ImportError, "lanewise .* lacks dpctl.program"),
    ],
)
def test_what_is_refused(code, error, message):
    arrays = {"x": dpnp.ones(2), "other": dpnp.ones(2, sycl_queue=dpctl.SyclQueue())}
    with pytest.raises(error, match=message):
        eval(code, globals() | arrays)


@dpex.kernel
def root(item, x, out):
    i = item.get_id(0)
    out[i] = dpnp.sqrt(x[i]) + dpnp.erf(dpnp.float32(0.5)) * dpnp.pi


def test_a_kernel_takes_the_arrays_and_calls_the_functions():
    x, out = dpnp.arange(4.0), dpt.empty(4)
    _, event = dpex.call_kernel_async(root, dpex.Range(4), [dpctl.SyclEvent()], x, out)
    assert isinstance(event, dpctl.SyclEvent)
    np.testing.assert_allclose(dpt.asnumpy(out), np.arange(4) ** 0.5 + math.erf(0.5) * np.pi, 1e-6)


@dpex.func
def place(axis):
    in_groups = dpex.get_group_id(axis) * dpex.get_local_size(axis) + dpex.get_local_id(axis)
    return in_groups + 100 * dpex.get_global_size(axis)


@dpex.kernel
def label(out):
    out[dpex.get_global_id(0), dpex.get_global_id(1)] = 1000 * place(0) + place(1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "launch",
    [
        lambda out: label[dpex.Range(6, 5)](out),
        lambda out: label[(6, 5), dpex.DEFAULT_LOCAL_SIZE](out),
        lambda out: label[dpex.NdRange((6, 5), (3, 1))](out),
        lambda out: dpex.call_kernel(label, dpex.NdRange((6, 5), (2, 5)), out),
    ],
)
def test_the_older_api_numbers_the_axes_as_the_range_does(launch):
    out = dpnp.zeros((6, 5), int)
    launch(out)
    rows, columns = np.indices(out.shape)
    np.testing.assert_array_equal(out.asnumpy(), 1000 * (600 + rows) + 500 + columns)


def test_the_older_api_has_groups_that_share_memory():
    vector = dpex.usm_ndarray(1, "C", dpex.int64)

    @dpex.kernel((vector, vector))
    def total(x, out):
        tile, own = dpex.local.array(8, dpnp.int64), dpex.private.array(1, dpnp.int64)
        i = dpex.get_local_id(0)
        tile[i] = x[dpex.get_global_id(0)]
        dpex.barrier(dpex.LOCAL_MEM_FENCE)
        own[0] = tile[7 - i] * i
        dpex.atomic.add(out, 0, own[0])

    out = dpnp.zeros(1, int)
    pickle.loads(pickle.dumps(total))[32, 8](dpnp.arange(32), out)
    assert int(out[0]) == (np.arange(32).reshape(4, 8)[:, ::-1] * np.arange(8)).sum()


def test_dpjit_works_on_the_arrays_themselves():
    @dpex.dpjit
    def swap_ends(x):
        for i in dpex.prange(1):
            first = x[i]  # On the host, this would be a view.
            x[i], x[-1] = x[-1], first
        return dpnp.sqrt(x[0]), x

    x = dpnp.arange(5.0)
    number, same = swap_ends(x)
    assert (number, x.asnumpy().tolist(), type(same)) == (2, [4, 1, 2, 3, 0], dpnp.ndarray)
