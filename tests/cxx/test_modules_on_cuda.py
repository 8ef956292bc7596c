"""On an NVIDIA GPU, NVRTC takes a source as it is, and the host lays out the parameters."""

import numpy as np

import lanewise as lw
from lanewise.backends.cuda import nvrtc
from lanewise.runtime.cxx import on_cuda

SOURCE = r"""
struct View { char tag; const float *data; };
struct Pair { short low; double high; };
__constant__ float scale = 2;
namespace tally { __device__ int launches; }
template <class T>
__global__ void combine(T *out, View view, Pair pair, bool adds, const int *absent) {
    int i = threadIdx.x;
    out[i] = scale * view.data[i] + view.tag + (adds && !absent) * (pair.low + pair.high + OFFSET);
    if (i == 0) tally::launches++;
}
"""
PAIR = np.dtype([("low", "i2"), ("high", "f8")], align=True)


def test_parameters_and_variables_reach_a_kernel_that_has_no_checks(device):
    module = lw.CudaModule(SOURCE, ["-DOFFSET=1000"], bounds="unchecked")
    kernel, out = module.kernel("combine<double>"), lw.zeros(2, np.float64)
    view = 1, np.array([1, 2], np.float32)
    kernel[1, 2](out, view, (10, 0.5), True, None)
    assert out.copy_to_host().tolist() == [1013.5, 1015.5]
    module.variable("scale")[...] = 3
    kernel[1, 2](out, view, np.array((-10, 0.25), PAIR), True, None)
    assert out.copy_to_host().tolist() == [994.25, 997.25]
    assert module.variable("tally::launches") == 2
    assert bool(kernel._variants.executables) != str(device).startswith("cuda")


def test_nvrtc_compiles_what_only_a_gpu_can_run(tmp_path):
    (tmp_path / "lane.cuh").write_text(r'#define LANE(x) asm("mov.u32 %0, %%laneid;" : "=r"(x))')
    path = tmp_path / "lanes.cu"
    path.write_text(
        '#include "lane.cuh"\n__device__ int last;\n'
        "template <int n> __global__ void lanes(int *out) { LANE(out[n + OFFSET]); last = n; }"
    )
    source = lw.CudaModule(path, ["-DOFFSET=1", "--use_fast_math"]).kernel("lanes<3>")._source
    cubin, symbols = on_cuda.build(source, ["lanes<3>", "&last"], nvrtc.architectures()[0], True)
    assert symbols == [source.function.symbol, "last"]
    assert cubin.startswith(b"\x7fELF")
    assert source.function.symbol.encode() in cubin


def test_a_translated_kernel_has_ptx():
    module = lw.CudaModule("__global__ void put(int *out, size_t n) { out[n] = 1; }")
    assert "st.global" in module.kernel("put").inspect_asm("(int32[::1], uint64)")
