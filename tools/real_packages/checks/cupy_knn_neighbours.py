"""cupy-knn has no tests, so its neighbours are compared with those of SciPy's k-d tree."""

import cupy
import numpy as np
import pytest
from cupy_knn import LBVHIndex
from scipy.spatial import KDTree


@pytest.mark.parametrize("k, radius", [(1, None), (16, None), (16, 0.05)])
@pytest.mark.parametrize("is_compact", [True, False])
def test_nearest_neighbours(k, radius, is_compact):
    points, queries = np.split(np.random.default_rng(0).random((25_000, 3), "f4"), [20_000])
    index = LBVHIndex(leaf_size=32, compact=is_compact, shrink_to_fit=is_compact)
    index.build(cupy.asarray(points))
    index.prepare_knn_default(k, radius=radius)
    indices, squares, counts = (each.get() for each in index.query_knn(cupy.asarray(queries)))

    distances, expected = KDTree(points).query(
        queries, range(1, k + 1), distance_upper_bound=radius or np.inf
    )
    is_found = np.isfinite(distances)
    np.testing.assert_array_equal(counts, is_found.sum(axis=1))
    np.testing.assert_allclose(squares.reshape(-1, k)[is_found], distances[is_found] ** 2, 1e-4)
    # Two neighbours may be equally near in float32.
    assert np.mean(indices.reshape(-1, k)[is_found] == expected[is_found]) > 0.9999
