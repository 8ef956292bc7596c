"""The headers that a source may include: ours in `include/`, and the C and C++ libraries'.

Many of the toolkit's names mean the same file here, so they are written out for each run of Clang.
"""

from __future__ import annotations

from pathlib import Path

HEADERS = Path(__file__).with_name("include")

# The prelude has all that these declare.
_IN_THE_PRELUDE = (
    "builtin_types.h common_functions.h cuda_profiler_api.h device_atomic_functions.h "
    "device_functions.h device_launch_parameters.h device_types.h host_defines.h math_functions.h "
    "nvToolsExt.h nvtx3/nvToolsExt.h nvtx3/nvToolsExtCudaRt.h omp.h "
    "sm_20_atomic_functions.h sm_30_intrinsics.h "
    "sm_32_intrinsics.h sm_35_intrinsics.h sm_60_atomic_functions.h sm_61_intrinsics.h "
    "vector_functions.h vector_types.h"
)
_OTHER_NAMES = {
    "cooperative_groups.h": (
        "cooperative_groups/memcpy_async.h cooperative_groups/reduce.h cooperative_groups/scan.h"
    ),
    "cuda_atomic.h": "cuda/atomic cuda/std/atomic",
    "cuda_pipeline.h": "cuda_pipeline_primitives.h",
    "cuda_runtime.h": (
        "channel_descriptor.h cuda_device_runtime_api.h cuda_runtime_api.h driver_functions.h "
        "driver_types.h surface_types.h texture_types.h"
    ),
    "cuda_std_complex.h": "cuda/std/complex",
    "host_libraries.h": (
        "cublas.h cublasLt.h cublas_v2.h cuda.h cufft.h curand.h cusolverDn.h cusparse.h "
        "library_types.h"
    ),
    "thrust_complex.h": "thrust/complex.h",
}
# Each is also `<cuda/std/NAME>`. Device code may call their templates, and what is constexpr.
_OF_THE_CXX_LIBRARY = (
    "algorithm array bit cassert cfloat climits cmath concepts cstddef cstdint cstdlib cstring "
    "functional initializer_list iterator limits numbers numeric optional ratio span tuple "
    "type_traits utility version"
)


def write_aliases(folder: Path) -> None:
    texts = dict.fromkeys(_IN_THE_PRELUDE.split(), "")
    for header, names in _OTHER_NAMES.items():
        texts |= dict.fromkeys(names.split(), f"#include <{header}>\n")
    for name in _OF_THE_CXX_LIBRARY.split():
        texts[f"cuda/std/{name}"] = f"#include <{name}>\n#include <cuda_std.h>\n"
    texts["cuda/std/limits"] += "#include <climits>\n#include <cfloat>\n"  # As NVIDIA's does.
    for parent in {Path(name).parent for name in texts}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text)
