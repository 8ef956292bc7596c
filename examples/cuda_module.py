"""Blurs an image with a kernel in CUDA C++, on whatever device there is.

pip install "lanewise[cxx]"
python examples/cuda_module.py
"""

import numpy as np

import lanewise as lw

SOURCE = r"""
__constant__ float weights[2 * RADIUS + 1];

template <class Pixel> __global__ void blur_rows(const Pixel *image, Pixel *out, int width) {
    extern __shared__ float row[];
    image += blockIdx.x * width;
    out += blockIdx.x * width;
    for (int x = threadIdx.x; x < width + 2 * RADIUS; x += blockDim.x)
        row[x] = image[min(max(x - RADIUS, 0), width - 1)];
    __syncthreads();
    for (int x = threadIdx.x; x < width; x += blockDim.x) {
        float sum = 0;
        for (int n = 0; n <= 2 * RADIUS; n++) sum += weights[n] * row[x + n];
        out[x] = sum + 0.5f;
    }
}
"""
WEIGHTS = np.array([1, 4, 6, 4, 1]) / 16
RADIUS = len(WEIGHTS) // 2

module = lw.CudaModule(SOURCE, options=[f"-DRADIUS={RADIUS}"])
blur_rows = module.kernel("blur_rows<unsigned char>")
module.variable("weights")[:] = WEIGHTS

image = np.random.default_rng(0).integers(0, 256, (480, 640), np.uint8)
blurred = np.empty_like(image)
height, width = image.shape
blur_rows[height, 128, 0, 4 * (width + 2 * RADIUS)](image, blurred, width)

padded = np.pad(image, ((0, 0), (RADIUS, RADIUS)), "edge")
expected = np.apply_along_axis(np.convolve, 1, padded, WEIGHTS, "valid")
assert np.array_equal(blurred, np.floor(expected + 0.5))
print(f"Blurred {width} x {height} pixels on {lw.current_device()}, and NumPy agrees.")
