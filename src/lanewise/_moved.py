"""Keeps the modules of earlier releases importable, since stored pickles name them."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# These went one level down, into the folder on the left, and kept their names.
_IN_FOLDERS = {
    "cuda.array_functions": "broadcasting operands reduction ufuncs",
    "cuda.device_arrays": "transfers",
    "language.dtypes": "bits complexes enums halves numbers records strings times vectors",
    "language.math": "bessel complex_maths",
    "language.ndarray": "arrays assignment numpy_functions ufuncs views",
    "language.python": "exceptions iteration printing statics tuples",
    "language.simt": "allocation atomics threads warps",
    "runtime.arrays": "array creation tma transfer",
    "runtime.interop": "dlpack",
    "runtime.launch": "arguments binding configuration repeats smallness staging",
    "runtime.storage": "allocation layout",
}
MOVED = {
    **{
        f"lanewise.{folder.partition('.')[0]}.{name}": f"lanewise.{folder}.{name}"
        for folder, names in _IN_FOLDERS.items()
        for name in names.split()
    },
    "lanewise.cuda.arrays": "lanewise.cuda.device_arrays.constructors",
    "lanewise.language.foreign": "lanewise.language.extending.hooks",
    "lanewise.language.libdevice_maths": "lanewise.language.math.libdevice",
    "lanewise.language.maths": "lanewise.language.math.real_maths",
    "lanewise.language.reductions": "lanewise.language.python.iterables",
    "lanewise.runtime.borrowing": "lanewise.runtime.interop.consumer",
    "lanewise.runtime.lending": "lanewise.runtime.interop.producer",
    "lanewise.runtime.resources": "lanewise.runtime.launch.overloads",
    "lanewise.runtime.shipping": "lanewise.runtime.picklable",
}


class Finder:
    """It stands last, so it is asked only for modules that do not exist."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


sys.meta_path.append(Finder())
