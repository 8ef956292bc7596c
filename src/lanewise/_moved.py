"""Keeps the modules of earlier releases importable, since stored pickles name them."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "lanewise.cuda.arrays": "lanewise.cuda.device_arrays.constructors",
    "lanewise.cuda.broadcasting": "lanewise.cuda.array_functions.broadcasting",
    "lanewise.cuda.operands": "lanewise.cuda.array_functions.operands",
    "lanewise.cuda.reduction": "lanewise.cuda.array_functions.reduction",
    "lanewise.cuda.transfers": "lanewise.cuda.device_arrays.transfers",
    "lanewise.cuda.ufuncs": "lanewise.cuda.array_functions.ufuncs",
    "lanewise.language.allocation": "lanewise.language.simt.allocation",
    "lanewise.language.arrays": "lanewise.language.ndarray.arrays",
    "lanewise.language.assignment": "lanewise.language.ndarray.assignment",
    "lanewise.language.atomics": "lanewise.language.simt.atomics",
    "lanewise.language.bessel": "lanewise.language.math.bessel",
    "lanewise.language.bits": "lanewise.language.dtypes.bits",
    "lanewise.language.complex_maths": "lanewise.language.math.complex_maths",
    "lanewise.language.complexes": "lanewise.language.dtypes.complexes",
    "lanewise.language.enums": "lanewise.language.dtypes.enums",
    "lanewise.language.exceptions": "lanewise.language.python.exceptions",
    "lanewise.language.foreign": "lanewise.language.extending.hooks",
    "lanewise.language.halves": "lanewise.language.dtypes.halves",
    "lanewise.language.iteration": "lanewise.language.python.iteration",
    "lanewise.language.libdevice_maths": "lanewise.language.math.libdevice",
    "lanewise.language.maths": "lanewise.language.math.real_maths",
    "lanewise.language.numbers": "lanewise.language.dtypes.numbers",
    "lanewise.language.numpy_functions": "lanewise.language.ndarray.numpy_functions",
    "lanewise.language.printing": "lanewise.language.python.printing",
    "lanewise.language.records": "lanewise.language.dtypes.records",
    "lanewise.language.reductions": "lanewise.language.python.iterables",
    "lanewise.language.statics": "lanewise.language.python.statics",
    "lanewise.language.strings": "lanewise.language.dtypes.strings",
    "lanewise.language.threads": "lanewise.language.simt.threads",
    "lanewise.language.times": "lanewise.language.dtypes.times",
    "lanewise.language.tuples": "lanewise.language.python.tuples",
    "lanewise.language.ufuncs": "lanewise.language.ndarray.ufuncs",
    "lanewise.language.vectors": "lanewise.language.dtypes.vectors",
    "lanewise.language.views": "lanewise.language.ndarray.views",
    "lanewise.language.warps": "lanewise.language.simt.warps",
    "lanewise.runtime.allocation": "lanewise.runtime.storage.allocation",
    "lanewise.runtime.arguments": "lanewise.runtime.launch.arguments",
    "lanewise.runtime.array": "lanewise.runtime.arrays.array",
    "lanewise.runtime.binding": "lanewise.runtime.launch.binding",
    "lanewise.runtime.borrowing": "lanewise.runtime.interop.consumer",
    "lanewise.runtime.configuration": "lanewise.runtime.launch.configuration",
    "lanewise.runtime.creation": "lanewise.runtime.arrays.creation",
    "lanewise.runtime.dlpack": "lanewise.runtime.interop.dlpack",
    "lanewise.runtime.layout": "lanewise.runtime.storage.layout",
    "lanewise.runtime.lending": "lanewise.runtime.interop.producer",
    "lanewise.runtime.repeats": "lanewise.runtime.launch.repeats",
    "lanewise.runtime.resources": "lanewise.runtime.launch.overloads",
    "lanewise.runtime.shipping": "lanewise.runtime.picklable",
    "lanewise.runtime.smallness": "lanewise.runtime.launch.smallness",
    "lanewise.runtime.staging": "lanewise.runtime.launch.staging",
    "lanewise.runtime.tma": "lanewise.runtime.arrays.tma",
    "lanewise.runtime.transfer": "lanewise.runtime.arrays.transfer",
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
