"""Kernels of NVIDIA's samples, launched in the shapes that the samples use."""

import math
from functools import partial
from statistics import NormalDist

import cases
import numpy as np
from cases import blocks, close, equal, uniform, unwritten

COMMON = ["cuda-samples/Common"]
each = partial(cases.each, includes=COMMON)
together = partial(cases.together, includes=COMMON)
INTRODUCTION = "cuda-samples/Samples/0_Introduction"
TECHNIQUES = "cuda-samples/Samples/2_Concepts_and_Techniques"
DOMAINS = "cuda-samples/Samples/5_Domain_Specific"
PERFORMANCE = "cuda-samples/Samples/6_Performance"
normal_cdf = np.vectorize(NormalDist().cdf)


@each(f"{INTRODUCTION}/vectorAdd/vectorAdd.cu", "vectorAdd")
def vector_sum(random, module, kernel):
    (a, b), out = uniform(random, 2, 1000), unwritten(1000)
    kernel[4, 256](a, b, out, 1000)
    equal(out, a + b)


@each(f"{INTRODUCTION}/matrixMul/matrixMul.cu", "MatrixMulCUDA<16>")
def matrix_product(random, module, kernel):
    a, b, out = uniform(random, 48, 64, low=0), uniform(random, 64, 32, low=0), unwritten(48, 32)
    kernel[(2, 3), (16, 16)](out, a, b, 64, 32)
    close(out, a @ b)


@each(f"{INTRODUCTION}/simpleAtomicIntrinsics/simpleAtomicIntrinsics.cu", "testKernel")
def atomics(random, module, kernel):
    cells, ids = np.zeros(11, np.int32), np.arange(1024)
    cells[[8, 10]] = 0xFF
    kernel[4, 256](cells)
    equal(cells[[0, 1, 3, 4, 5, 6]], [10240, -10240, 1023, 0, 1024 % 18, -1024 % 138])
    equal(cells[8:], [0xFF & np.bitwise_and.reduce(2 * ids + 7), -1, 0xFF])
    assert cells[2] in ids
    assert cells[7] in ids


VOTES = f"{INTRODUCTION}/simpleVoteIntrinsics/simpleVoteIntrinsics.cu"


@together(VOTES, "VoteAnyKernel1", "VoteAllKernel2", "VoteAnyKernel3")
def votes(random, module, any_votes, all_vote, by_place):
    given = random.integers(0, 2, (4, 32), np.uint32)
    given[0], given[3] = 0, 1
    for kernel, combine in (any_votes, np.any), (all_vote, np.all):
        out = unwritten(128, dtype=np.uint32)
        kernel[1, 128](given, out, 128)
        equal(out, combine(given, 1).repeat(32))
    flags, ids = np.zeros((96, 3), bool), np.arange(96)
    by_place[1, 96](flags, 32)
    equal(flags.T, [ids >= 32, ids >= 48, ids >= 64])


@each(f"{INTRODUCTION}/simpleTemplates/simpleTemplates.cu", "testKernel<float>")
def scaling(random, module, kernel):
    x, out = uniform(random, 32), unwritten(32)
    kernel[1, 32, 0, x.nbytes](x, out)
    equal(out, 32 * x)


HALVES = f"{INTRODUCTION}/fp16ScalarProduct/fp16ScalarProduct.cu"


@each(HALVES, "scalarProductKernel_intrinsics", "scalarProductKernel_native")
def half_products(random, module, kernel):
    a, b = random.integers(0, 2, (2, 4096, 2)).astype(np.float16)
    out = unwritten(4)
    kernel[4, 128](a, b, out, 4096)
    products = (a * b).astype(int).sum(1)  # The sample adds the block's size and its index.
    equal(out, [sum(products[128 + n + t :: 512].sum() for t in range(128)) for n in range(4)])


@each(f"{INTRODUCTION}/simpleTexture/simpleTexture.cu", "transformKernel")
def rotation(random, module, kernel):
    kernel[(1, 1), (8, 8)](unwritten(8, 8), 8, 8, 0.0, 0)
    raise AssertionError("there is no texture to give it")


@each(f"{INTRODUCTION}/mergeSort/mergeSort.cu", "mergeSortSharedKernel<1U>")
@each(f"{TECHNIQUES}/sortingNetworks/bitonicSort.cu", "bitonicSortShared")
@each(f"{TECHNIQUES}/sortingNetworks/oddEvenMergeSort.cu", "oddEvenMergeSortShared")
def sorting(random, module, kernel):
    keys = random.permutation(2048).astype(np.uint32).reshape(8, 256)
    out = unwritten(2, 8, 256, dtype=np.uint32)
    direction = [] if "<" in kernel.__name__ else [1]
    kernel[2, 512](*out, keys, keys * 3, 256, *direction)
    equal(out, [np.sort(keys), np.sort(keys) * 3])


REDUCTIONS = f"{TECHNIQUES}/reduction/reduction_kernel.cu"


@each(REDUCTIONS, "reduce0<int>", "reduce1<float>", "reduce2<double>", "reduce3<int>")
@each(REDUCTIONS, "reduce4<float, 256>", "reduce5<int, 256>", "reduce6<double, 256, false>")
@each(REDUCTIONS, "reduce7<int, 256, false>", "cg_reduce<float>")
@each(REDUCTIONS, "multi_warp_cg_reduce<int, 256, 128>")
def block_sums(random, module, kernel):
    item = kernel.__name__.partition("<")[2].strip(">").split(",")[0]
    x = random.integers(0, 100, 3000).astype({"int": "i4", "float": "f4", "double": "f8"}[item])
    out = unwritten(12, dtype=x.dtype)
    kernel[12, 256, 0, 256 * x.itemsize](x, out, 3000)
    equal(out.sum(), x.sum())


FENCES = f"{TECHNIQUES}/threadFenceReduction/threadFenceReduction.cu"


@each(FENCES, "reduceSinglePass<128, false>")
@each(
    f"{TECHNIQUES}/reductionMultiBlockCG/reductionMultiBlockCG.cu", "reduceSinglePassMultiBlockCG"
)
def whole_sum(random, module, kernel):
    for _ in range(2):  # The first resets its counter for the next launch.
        x, out = uniform(random, 5000, low=0), unwritten(4)
        kernel[4, 128, 0, 1024](x, out, 5000)
        close(out[0], x.sum())


@together(
    f"{TECHNIQUES}/scan/scan.cu", "scanExclusiveShared", "scanExclusiveShared2", "uniformUpdate"
)
def scan(random, module, within_blocks, of_blocks, add_offsets):
    x = random.integers(0, 1000, (2, 4096), np.uint32)
    out, offsets = np.zeros_like(x), np.zeros(8, np.uint32)
    within_blocks[8, 256](out, x, 1024)
    of_blocks[1, 256](offsets, out, x, 8, 4)
    add_offsets[8, 256](out, offsets)
    equal(out, x.cumsum(1) - x)


@each(f"{TECHNIQUES}/shfl_scan/shfl_scan.cu", "shfl_scan_test")
def scan_by_shuffles(random, module, kernel):
    x, totals = random.integers(0, 1000, (3, 256), np.int32), np.zeros(3, np.int32)
    out = x.copy()
    kernel[3, 256, 0, 32](out, 32, totals)
    equal(out, x.cumsum(1))
    equal(totals, x.sum(1))


@together(f"{TECHNIQUES}/histogram/histogram64.cu", "histogram64Kernel", "mergeHistogram64Kernel")
@together(
    f"{TECHNIQUES}/histogram/histogram256.cu", "histogram256Kernel", "mergeHistogram256Kernel"
)
def histogram(random, module, count, merge):
    bins, threads, item = (64, 64, 16) if "64" in count.__name__ else (256, 192, 4)
    x = random.integers(0, 256, 48000, np.uint8)
    parts, out = unwritten(4, bins, dtype=np.uint32), unwritten(bins, dtype=np.uint32)
    count[4, threads](parts, x, len(x) // item)
    merge[bins, 256](out, parts, 4)
    equal(out, np.bincount(x // (256 // bins)))


CONVOLUTION = f"{TECHNIQUES}/convolutionSeparable/convolutionSeparable.cu"


@each(CONVOLUTION, "convolutionRowsKernel", "convolutionColumnsKernel")
def convolution(random, module, kernel):
    image, out = uniform(random, 128, 256, low=0), unwritten(128, 256)
    weights = module.variable("c_Kernel")[:] = uniform(random, 17, low=0)
    axis = int("Rows" in kernel.__name__)
    shape = ((2, 32), (16, 4)) if axis else ((16, 2), (16, 8))
    kernel[shape](out, image, 256, 128, 256)
    close(out, np.apply_along_axis(np.convolve, axis, image, weights, "same"))


@each(f"{TECHNIQUES}/scalarProd/scalarProd.cu", "scalarProdGPU")
def scalar_products(random, module, kernel):
    (a, b), out = uniform(random, 2, 6, 4096, low=0), unwritten(6)
    kernel[4, 256](out, a, b, 6, 4096)
    close(out, (a * b).sum(1))


@each(f"{TECHNIQUES}/dct8x8/dct8x8_kernel2.cuh", "CUDAkernel2DCT", "CUDAkernel2IDCT")
def cosine_transform(random, module, kernel):
    image, out, n = uniform(random, 32, 64), unwritten(32, 64), np.arange(8)
    basis = np.cos(np.outer(n, 2 * n + 1) * np.pi / 16) / np.where(n, 2, 8**0.5)[:, None]
    basis = basis.T if "IDCT" in kernel.__name__ else basis
    kernel[(2, 2), (8, 4, 2)](out, image, 64)
    tiles = np.einsum("ui,aibj,vj->aubv", basis, image.reshape(4, 8, 8, 8), basis)
    close(out, tiles.reshape(32, 64))


@each(f"{TECHNIQUES}/inlinePTX/inlinePTX.cu", "sequence_gpu")
def lane_numbers(random, module, kernel):
    out = np.zeros(100, np.int32)
    kernel[1, 128](out, 100)
    equal(out, np.arange(100) % 32)


def call_price(stock, strike, years, rate, volatility):
    spread = volatility * np.sqrt(years)
    d = (np.log(stock / strike) + rate * years) / spread + spread / 2
    return stock * normal_cdf(d) - strike * np.exp(-rate * years) * normal_cdf(d - spread)


@each(f"{DOMAINS}/BlackScholes/BlackScholes.cu", "BlackScholesGPU")
def option_prices(random, module, kernel):
    stock, strike = uniform(random, 2, 1000, low=5, high=30)
    years, (calls, puts) = uniform(random, 1000, low=0.25, high=10), unwritten(2, 1000)
    kernel[4, 128](calls, puts, stock, strike, years, 0.02, 0.3, 1000)
    expected = call_price(stock, strike, years, 0.02, 0.3)
    close(calls, expected)
    close(puts, expected - stock + strike * np.exp(-0.02 * years))


@each(f"{DOMAINS}/binomialOptions/binomialOptions_kernel.cu", "binomialOptionsKernel")
def binomial_tree(random, module, kernel):
    stock, strike = uniform(random, 2, 4, low=20, high=30)
    move, growth = 0.3 / math.sqrt(2048), math.exp(0.05 / 2048)
    up = (growth - math.exp(-move)) / (2 * math.sinh(move))
    rest = move, up / growth, (1 - up) / growth
    module.variable("d_OptionData")[:4] = [
        (*pair, *rest) for pair in zip(stock, strike, strict=True)
    ]
    kernel[4, 128]()
    close(module.variable("d_CallValue")[:4], call_price(stock, strike, 1, 0.05, 0.3), 2e-3)


@each(f"{DOMAINS}/fastWalshTransform/fastWalshTransform.cu", "fwtBatch1Kernel")
def walsh_transform(random, module, kernel):
    x, out, n = (
        random.integers(-9, 9, (2, 512)).astype(np.float32),
        unwritten(2, 512),
        np.arange(512),
    )
    kernel[2, 128, 0, 2048](out, x, 9)
    equal(out, x @ (-1.0) ** np.bitwise_count(n[:, None] & n))


@each(f"{DOMAINS}/dwtHaar1D/dwtHaar1D.cu", "dwtHaar1D")
def wavelets(random, module, kernel):
    x, out, mean = uniform(random, 256), unwritten(256), unwritten(1)
    kernel[1, 128, 0, 272 * 4](x, out, mean, 8, 128, 128)
    while len(x) > 1:
        close(out[len(x) // 2 : len(x)], (x[::2] - x[1::2]) / 2**0.5)
        x = (x[::2] + x[1::2]) / 2**0.5
    close(mean, x)


QUASIRANDOM = f"{DOMAINS}/quasirandomGenerator/quasirandomGenerator_kernel.cu"


@each(QUASIRANDOM, "quasirandomGeneratorKernel")
def quasirandom_numbers(random, module, kernel):
    table = module.variable("c_Table")[:] = random.integers(0, 2**31, (3, 31))
    out, bits = unwritten(3, 1000), (5 + np.arange(1000))[:, None] >> np.arange(31) & 1
    kernel[2, (128, 3)](out, 5, 1000)
    close(out, (np.bitwise_xor.reduce(table[:, None] * bits, 2) + 1) / 2**31)


@each(QUASIRANDOM, "inverseCNDKernel")
def normal_quantiles(random, module, kernel):
    out, places = unwritten(1000), np.arange(1, 1001) * ((2**32 - 1) // 1001)
    kernel[2, 128](out, None, 1000)
    close(out, [NormalDist().inv_cdf(place / 2**32) for place in places], 1e-3)


@each(f"{DOMAINS}/nbody/bodysystemcuda.cu", "integrateBodies<float>")
def gravity(random, module, kernel):
    bodies, speeds = uniform(random, 2, 256, 4, low=0)
    moved, expected = unwritten(256, 4), speeds[:, :3].copy()
    module.variable("softeningSquared")[...] = 0.01
    kernel[2, 128, 0, 2048](moved, bodies, speeds, 0, 256, 0.01, 1.0, 2)
    apart = bodies[None, :, :3] - bodies[:, None, :3]
    pull = bodies[:, 3] * ((apart**2).sum(2) + 0.01) ** -1.5
    expected += 0.01 * (apart * pull[..., None]).sum(1)
    close(moved[:, :3], bodies[:, :3] + 0.01 * expected)


@cases.each(
    f"{DOMAINS}/FDTD3d/src/FDTD3dGPU.cu",
    "FiniteDifferencesKernel",
    includes=[*COMMON, f"{DOMAINS}/FDTD3d/inc"],
)
def finite_differences(random, module, kernel):
    field, out = uniform(random, 20, 24, 72, low=0), unwritten(20, 24, 72)
    weights = module.variable("stencil")[:] = uniform(random, 5, low=0)
    kernel[(2, 2), (32, 8)](out, field, 64, 16, 12)
    steps = [(step, axis) for step in range(-4, 5) if step for axis in range(3)]
    expected = weights[0] * field + sum(weights[abs(s)] * np.roll(field, s, a) for s, a in steps)
    close(out[4:-4, 4:-4, 4:-4], expected[4:-4, 4:-4, 4:-4])


TRANSPOSE = f"{PERFORMANCE}/transpose/transpose.cu"


@each(TRANSPOSE, "transposeNaive", "transposeNoBankConflicts", "transposeDiagonal")
def transposition(random, module, kernel):
    x, out = uniform(random, 64, 96), unwritten(96, 64)
    kernel[(blocks(96, 32), 2), (32, 16)](out, x, 96, 64)
    equal(out, x.T)
