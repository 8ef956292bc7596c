"""The modules of `numba.cuda` that programs import. Each test replaces it in a new interpreter."""

import pytest

from lanewise.compat import cudadrv


def test_modules_with_numba_installed(run_script):
    pytest.importorskip("numba")
    pytest.importorskip("ml_dtypes")
    words = run_script("""
        lw.compat.install()
        import numba
        from numba import cuda, types
        from numba.cuda import bf16, literal_unroll
        from numba.cuda.api import *
        from numba.cuda.compiler import compile_ptx
        from numba.cuda.core.errors import NumbaPerformanceWarning
        from numba.cuda.cudadrv import devicearray, driver, enums, nvvm
        from numba.cuda.cudadrv.error import NvvmSupportError
        from numba.cuda.extending import overload, register_jitable
        from numba.cuda.kernels.reduction import Reduce
        from numba.cuda.kernels.transpose import transpose
        from numba.cuda.np.numpy_support import from_dtype
        from numba.cuda.stubs import threadIdx
        from numba.cuda.testing import ForeignArray
        from numba.cuda.types import bfloat16, float32

        host = np.arange(6, dtype="f4").reshape(2, 3)
        table, mapped = to_device(host), mapped_array(2, "i2")
        assert numba.typeof(table) == float32[:, ::1] == types.float32[:, ::1]
        assert numba.typeof(table[:, ::2]) == float32[:, :]
        assert numba.typeof(mapped) == types.int16[::1]
        records = to_device(np.zeros(1, "i4,f4"))
        assert numba.typeof(records[0]) == from_dtype(records.dtype)

        assert (transpose(table).copy_to_host() == host.T).all()
        assert transpose(host, into := np.zeros((3, 2), "f4")) is into and (into == host.T).all()
        for thing, is_new in [(host, True), (table, False), (ForeignArray(table), False)]:
            array, made = devicearray.auto_device(thing)
            assert made == is_new and devicearray.is_cuda_ndarray(array)
            assert (driver.device_pointer(array) == driver.device_pointer(table)) != is_new
        assert isinstance(mapped, devicearray.DeviceNDArrayBase)
        assert not isinstance(host, devicearray.DeviceNDArrayBase)
        assert driver.host_pointer(host) == host.ctypes.data
        assert driver.host_memory_size(b"abc") == 3 and driver.device_memory_size(table) == 24
        assert driver.driver.get_device() is get_current_device() and nvvm.is_available()

        def cube(x):
            raise NotImplementedError

        @overload(cube)
        def choose(x):
            return lambda x: x * x * x

        @cuda.jit(types.void(float32[:], bfloat16[:]))
        def coarse_cubes(values, out):
            out[threadIdx.x] = bfloat16(cube(values[threadIdx.x]))

        @cuda.jit
        def truncate(values, dtype):
            values[0] = dtype(values[0])

        for dtype, kept in [(types.float32, 1.5), (types.int32, 1), (cuda.bfloat16, 1.5)]:
            truncate[1, 1](values := np.full(1, 1.5), dtype)
            assert values[0] == kept

        out = device_array(2, bfloat16)
        coarse_cubes[1, 2](np.array([2, 7], "f4"), out)
        print(*out.copy_to_host().astype(int), enums.CUDA_ERROR_OUT_OF_MEMORY)
    """)
    assert words == ["8", "344", "2"]


def test_enums_are_the_drivers():
    api = pytest.importorskip("cuda.bindings.driver")
    theirs = {**api.CUresult.__members__, **api.CUdevice_attribute.__members__}
    ours = cudadrv.enums()
    assert ours == {name: int(theirs[name]) for name in ours}
