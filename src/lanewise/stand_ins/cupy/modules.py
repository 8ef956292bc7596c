"""Every module of the stand-in, and what makes its members. `../importer.py` reads this."""

_SMALL, _CUDA, _SCIPY = "routines.small_modules", "cuda.namespaces", "scipy.tables"
_PACKAGES = """
    cupy.lib cupy.polynomial cupy_backends cupy_backends.cuda cupy_backends.cuda.api
    cupy_backends.cuda.libs
""".split()
_SOURCES = {
    **dict.fromkeys(_PACKAGES, f"{_SMALL}:nothing"),
    "cupy": "top:members",
    **dict.fromkeys(("cupy._core", "cupy._core.core", "cupy._util"), "top:private_members"),
    "cupy.cublas": "libraries.cublas:members",
    "cupy.cuda": "top:cuda_members",
    "cupy.cuda.compiler": f"{_CUDA}:compiler_members",
    "cupy.cuda.cublas": "libraries.cublas:raw_members",
    "cupy.cuda.cudnn": f"{_SMALL}:nothing",
    "cupy.cudnn": "libraries.cudnn",
    "cupy.cuda.cufft": "libraries.cufft",
    "cupy.cuda.device": f"{_CUDA}:device_members",
    "cupy.cuda.driver": f"{_CUDA}:driver_members",
    "cupy.cuda.function": "kernels.raw:function_members",
    "cupy.cuda.memory": f"{_CUDA}:memory_members",
    "cupy.cuda.nvrtc": f"{_CUDA}:nvrtc_members",
    "cupy.cuda.nvtx": f"{_CUDA}:nvtx_members",
    "cupy.cuda.pinned_memory": f"{_CUDA}:pinned_members",
    "cupy.cuda.profiler": f"{_CUDA}:profiler_members",
    "cupy.cuda.runtime": "cuda.runtime:members",
    "cupy.cuda.stream": f"{_CUDA}:stream_members",
    "cupy.cuda.thrust": f"{_CUDA}:thrust_members",
    "cupy.exceptions": f"{_SMALL}:exceptions",
    "cupy.fft": "top:fft_members",
    "cupy.lib.stride_tricks": f"{_SMALL}:stride_tricks",
    "cupy.linalg": f"{_SMALL}:linalg",
    "cupy.polynomial.polynomial": f"{_SMALL}:polynomial",
    "cupy.polynomial.polyutils": f"{_SMALL}:polyutils",
    "cupy.random": "routines.random:members",
    "cupy.testing": "routines.testing:members",
    "cupy.typing": f"{_SMALL}:typing",
    "cupy_backends.cuda.api.driver": f"{_CUDA}:driver_members",
    "cupy_backends.cuda.api.runtime": "cuda.runtime:members",
    "cupy_backends.cuda.libs.cublas": "libraries.cublas:raw_members",
    "cupy_backends.cuda.libs.nvrtc": f"{_CUDA}:nvrtc_members",
    "cupy_backends.cuda.libs.nvtx": f"{_CUDA}:nvtx_members",
    "cupyx": "routines.extensions:members",
    "cupyx.jit": "kernels.jit:members",
    "cupyx.jit.cg": "kernels.jit:group_members",
    "cupyx.linalg": "routines.extensions:linalg_members",
    "cupyx.profiler": "routines.extensions:profiler_members",
    "cupyx.scipy": f"{_SCIPY}:top",
    **{
        f"cupyx.scipy.{name}": f"{_SCIPY}:{name.rpartition('.')[2]}"
        for name in """
            fft fftpack interpolate linalg signal.windows spatial spatial.distance
            special stats
        """.split()
    },
    "cupyx.scipy.ndimage": "scipy.ndimage:members",
    "cupyx.scipy.signal": "scipy.signal:members",
    "cupyx.scipy.sparse": "scipy.sparse:members",
    "cupyx.scipy.sparse.csgraph": "scipy.sparse:csgraph",
    "cupyx.scipy.sparse.linalg": "scipy.sparse:linalg",
}
MODULES = {name: f"{__package__}.{source}" for name, source in _SOURCES.items()}
