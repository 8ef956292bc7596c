"""Blurs an image that is split into chunks, on a Dask cluster.

    pip install "dask[array,distributed]"
    python examples/dask_stencil.py

For many machines, give `Client` a scheduler's address. Each needs the same Python and lanewise.
"""

import time

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from lanewise import cuda

RADIUS = 2


@cuda.jit
def blur_kernel(image, out):
    j, i = cuda.grid(2)
    rows, columns = image.shape
    if i < rows and j < columns:
        total = np.float32(0)
        for di in range(-RADIUS, RADIUS + 1):
            for dj in range(-RADIUS, RADIUS + 1):
                total += image[min(max(i + di, 0), rows - 1), min(max(j + dj, 0), columns - 1)]
        out[i, j] = total / np.float32((2 * RADIUS + 1) ** 2)


def blur(image):
    out = np.empty_like(image)
    rows, columns = image.shape
    blur_kernel[((columns + 31) // 32, (rows + 7) // 8), (32, 8)](image, out)
    return out


def blur_in_chunks(image, chunk):
    """Each chunk borrows RADIUS pixels from its neighbours, so the seams do not show."""
    chunks = da.from_array(image, chunks=chunk)
    return chunks.map_overlap(blur, depth=RADIUS, boundary="none", meta=image[:0, :0])


def local_cluster(workers=None):
    """Dask's workers are told to use one thread a task, and lanewise obeys."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


if __name__ == "__main__":
    image = np.random.default_rng(0).random((1500, 1500), np.float32)
    with local_cluster() as cluster, Client(cluster):
        start = time.perf_counter()
        result = blur_in_chunks(image, 500).compute()
        print(f"{len(cluster.workers)} workers took {time.perf_counter() - start:.2f} s")
    print("the same as one process:", np.array_equal(result, blur(image)))
