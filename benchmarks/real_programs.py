"""Runs other packages' unmodified kernels, and checks them against those packages' CPU paths.

    pip install frbb==1.0.0 xarray-spatial==0.5.3 datashader==0.19.1
    lanewise run --no-stand-in cupy benchmarks/real_programs.py frbb  # or xrspatial, or datashader

Where a package wants CuPy or cuDF to reach its kernels, NumPy or pandas plays that part.
"""

import contextlib
import importlib
import sys
import time
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np

random = np.random.default_rng(0)


def timed(call, warm_up):
    """The best of three runs, or of fewer if they take a second."""
    warm_up()
    seconds = []
    while len(seconds) < 3 and sum(seconds) < 1:
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return np.asarray(result, "f8"), 1000 * min(seconds)


def compare(name, kernels, own, warm_ups=None, period=None):
    (ours, our_ms), (theirs, their_ms) = map(timed, (kernels, own), warm_ups or (kernels, own))
    assert np.array_equal(np.isnan(ours), np.isnan(theirs)), name
    errors = abs(ours - theirs)
    error = np.nanmax(np.minimum(errors, period - errors) if period else errors)
    print(f"{name:22} kernels {our_ms:7.1f} ms   own {their_ms:7.1f} ms   differ by {error:.1g}")
    assert error <= 1e-5 * np.nanmax(abs(theirs)), name


def frbb():
    from frbb import FastRealBoostBins

    x = random.normal(size=(60_000, 100)).astype("f4")
    y = x[:, :20] @ random.normal(size=20) + random.normal(size=len(x)) > 0

    def fit_and_score(mode, rows):
        model = FastRealBoostBins(T=24, fit_mode=mode, decision_function_mode=mode)
        return model.fit(x[:rows], y[:rows]).decision_function(x[:rows])

    modes = "numba_cuda", "numba_jit"
    whole, small = ([partial(fit_and_score, m, rows) for m in modes] for rows in (None, 600))
    compare("fit and score", *whole, small)


def xrspatial():
    names = "slope aspect curvature hillshade convolution focal geodesic".split()
    modules = [importlib.import_module(f"xrspatial.{name}") for name in names]
    slope, aspect, curvature, hillshade, convolution, focal, geodesic = modules
    sys.modules["cupy"] = np
    for module in modules:
        module.cupy = np
    y, x = np.mgrid[:2000, :2000]
    solid = (300 * np.sin(x / 90) * np.cos(y / 70) + random.normal(size=x.shape)).astype("f4")
    z = np.where(random.random(x.shape) < 1e-4, np.nan, solid)
    window = np.ones((5, 5), "f4")
    globe = z, 45 + y * 1e-4, 7 + x * 1e-4, geodesic.WGS84_A2, geodesic.WGS84_B2, 1.0
    for name, kernels, own, args in (
        ("slope", slope._run_cupy, slope._run_numpy, (z, 30.0, 30.0)),
        ("geodesic slope", slope._run_cupy_geodesic, slope._run_numpy_geodesic, globe),
        ("aspect", aspect._run_cupy, aspect._run_numpy, (z,)),
        ("curvature", curvature._run_cupy, curvature._run_numpy, (z, 30.0)),
        ("hillshade", hillshade._run_cupy, hillshade._run_numpy, (z, 225, 25)),
        ("convolution", convolution._convolve_2d_cupy, convolution._convolve_2d_numpy, (z, window)),
        ("focal mean", focal._mean_cupy, focal._mean_numpy, (z, (np.nan,))),
        # The package's two maxima treat NaN differently.
        (
            "focal max",
            focal._focal_stats_func_cupy,
            partial(focal._apply_numpy, func=focal._calc_max),
            (solid, window),
        ),
    ):
        period = 360 if name == "aspect" else None
        compare(name, partial(kernels, *args), partial(own, *args), period=period)


def datashader():
    import datashader as ds
    import pandas as pd
    import xarray
    from datashader.data_libraries import pandas as backend
    from datashader.glyphs import line, points
    from datashader.transfer_functions._cuda_utils import cuda_args

    xarray.DataArray([0]).to_numpy()  # It looks for CuPy once, so let it find none.
    cloud = pd.DataFrame(random.normal(size=(5_000_000, 3)), columns=["x", "y", "v"])
    walk = pd.DataFrame({"x": np.linspace(-3, 3, 250_000), "y": cloud.y[:250_000].cumsum() / 500})
    canvas = ds.Canvas(900, 600, x_range=(-4, 4), y_range=(-4, 4))
    dispatch, cudf = backend.glyph_dispatch, SimpleNamespace(DataFrame=pd.DataFrame)

    def with_kernels(call):
        with contextlib.ExitStack() as patches:
            sys.modules["cupy"] = np
            patches.callback(sys.modules.pop, "cupy")
            for target, members in (
                (backend, {"glyph_dispatch": lambda *a, **k: dispatch(*a, **k | {"cuda": True})}),
                (ds.reductions, {"cp": np}),
                (points, {"cudf": cudf, "cuda_args": cuda_args, "values": np.asarray}),
                (line, {"cudf": cudf, "cuda_args": cuda_args}),
                (line._PointLike, {"to_cupy_array": staticmethod(lambda df, c: df[c].to_numpy())}),
            ):
                patches.enter_context(mock.patch.multiple(target, **members))
            return call()

    for name, call in (
        ("points, count", partial(canvas.points, cloud, "x", "y")),
        ("points, mean", partial(canvas.points, cloud, "x", "y", ds.mean("v"))),
        ("points, max", partial(canvas.points, cloud, "x", "y", ds.max("v"))),
        ("points, max_n (locks)", partial(canvas.points, cloud, "x", "y", ds.max_n("v", 3))),
        ("line, count", partial(canvas.line, walk, "x", "y", ds.count())),
    ):
        compare(name, partial(with_kernels, call), call)


if __name__ == "__main__":
    {"frbb": frbb, "xrspatial": xrspatial, "datashader": datashader}[sys.argv[1]]()
