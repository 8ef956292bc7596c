"""The stand-in fails where a GPU would, so that a pass on it means something."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from another_library import Library, axpy
from cuda.bindings import driver as api

import lanewise as lw
from lanewise import cuda
from lanewise.backends.cuda.ordering import StreamOrder

DONE = (api.CUresult.CUDA_SUCCESS,)


def test_a_planted_missing_wait_gives_a_wrong_result(monkeypatch):
    array, host = cuda.to_device(np.arange(4)), np.zeros(4, "i8")
    with monkeypatch.context() as planted:
        planted.setattr(api, "cuStreamSynchronize", lambda stream: DONE)
        array.copy_to_host(host)
    assert not host.any()
    cuda.synchronize()
    assert host.tolist() == [0, 1, 2, 3]


def test_a_planted_missing_event_gives_a_wrong_result(gpu, monkeypatch):
    theirs, ours = Library(gpu).full(5), lw.zeros(4, "i4")
    monkeypatch.setattr(StreamOrder, "order", lambda *args: None)
    axpy[1, 4, cuda.stream()](1, theirs, ours)
    assert ours.copy_to_host().tolist() != [5] * 4


def test_a_planted_wrong_context_is_refused(gpu, monkeypatch):
    x, other = lw.zeros(4, "i4"), lw.devices()[2]._context.handle
    axpy[1, 4](1, x, x)
    with monkeypatch.context() as planted, pytest.raises(RuntimeError, match="INVALID_HANDLE"):
        planted.setattr(gpu._context, "_handle", other)
        axpy[1, 4](1, x, x)
    assert api.cuMemAlloc(8)[0] == api.CUresult.CUDA_ERROR_INVALID_CONTEXT


def test_the_host_cannot_read_device_memory():
    script = (
        "import ctypes, lanewise as lw; array = lw.zeros(4, device='cuda')\n"
        "array.copy_to_host(); ctypes.string_at(array.device_ctypes_pointer, 1)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGSEGV


def test_a_fault_of_a_kernel_is_sticky(run_script):
    printed = run_script(
        """
        from cuda.bindings import driver as api
        from lanewise.backends.cuda import nvrtc

        BODIES = {
            "ILLEGAL_ADDRESS": ["p[4] = 1;", "*freed = 1;", "*host = 1;"],
            "MISALIGNED_ADDRESS": ["*(int*)((char*)p + 2) = 1;"],
            "ILLEGAL_INSTRUCTION": [
                "if (threadIdx.x) __syncthreads(); else { *p = 1; __syncthreads(); }",
                "__syncwarp(1);",
            ],
        }
        lw.devices()
        cases = [(error, body) for error, bodies in BODIES.items() for body in bodies]
        head = 'extern "C" __global__ void k{}(int* p, int* freed, int* host)'
        source = "".join(f"{head.format(n)} {{ {body} }}" for n, (_, body) in enumerate(cases))
        cubin = nvrtc.build(source, ["--gpu-architecture=sm_90"], "CUBIN")
        for n, (error, _) in enumerate(cases):
            api.cuCtxCreate(None, 0, 0)
            kernel = api.cuModuleGetFunction(api.cuModuleLoadData(cubin)[1], b"k%d" % n)[1]
            p, freed = (int(api.cuMemAlloc(16)[1]) for _ in range(2))
            api.cuMemFree(freed)
            words = np.uint64([p, freed, np.zeros(1).ctypes.data])
            places = np.uint64([words.ctypes.data + 8 * n for n in range(3)])
            (launched,) = api.cuLaunchKernel(kernel, 1, 1, 1, 2, 1, 1, 0, 0, places.ctypes.data, 0)
            results = api.cuCtxSynchronize()[0], api.cuMemAlloc(8)[0]
            print(not launched and {each.name for each in results} == {f"CUDA_ERROR_{error}"})
        """
    )
    assert printed == ["True"] * 6
