"""A kernel's source need not be a Python function."""

import inspect
import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise import ir
from lanewise.export.host_code import compile_entry
from lanewise.frontend.source import KernelSource
from lanewise.runtime.source_kernel import SourceKernel

WHERE = ir.Location("spread.txt", 7, function="spread")


class Spread(KernelSource):
    """`out[i * step] = i`, as IR that is built by hand."""

    def __init__(self, signatures=()):
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter("out", kind), inspect.Parameter("step", kind, default=1)]
        super().__init__("spread", WHERE, inspect.Signature(parameters), signatures)

    def translate(self, types, options):
        params = ir.Parameters()
        (pointer, _, _, stride), (step,) = (type.receive(params.declare) for type in types)
        function = ir.Function(self.name, params)
        b = ir.Builder(function.body)
        b.loc = WHERE
        i = b.coordinate("global_idx", 0)
        offset = b.op("mul", b.op("mul", i, b.cast(step, ir.I64)), stride)
        b.emit("store", (pointer, offset, i), (), ir.Element())
        return ir.Kernel(function, (), False)


def test_a_launch_binds_by_the_sources_parameters():
    kernel, out = SourceKernel(Spread()), np.zeros(6, "i8")
    kernel[1, 3](step=2, out=out)
    assert out.tolist() == [0, 0, 1, 0, 2, 0]
    pickle.loads(pickle.dumps(kernel))[2, 3](out)
    assert out.tolist() == [0, 1, 2, 3, 4, 5]
    with pytest.raises(TypeError, match="argument `step` of `spread`"):
        kernel[1, 1](out, [1])


def test_a_launch_converts_for_the_sources_signatures():
    kernel = SourceKernel(Spread([lw.void(lw.int64[:], lw.int8)]))
    with pytest.raises(OverflowError, match="`step` of `spread`: 300 does not fit in int8"):
        kernel[1, 1](np.zeros(1, "i8"), 300)


def test_the_sanitizer_names_the_sources_array_and_line():
    with lw.sanitize(), pytest.raises(lw.SanitizerError, match=r"(?s)out.*spread\.txt") as caught:
        SourceKernel(Spread())[1, 2](np.zeros(2, "i8"), 0)
    assert [finding.kind for finding in caught.value.findings] == ["race"]


def test_an_entry_binds_by_the_sources_parameters():
    kernel, sites = SourceKernel(Spread([lw.void(lw.int64[:], lw.int8)])), []
    compile_entry(lw.entry("void(int64[:])")(lambda x: kernel[1, 4](out=x)), sites)
    assert [site.launch.types for site in sites] == [(lw.int64[:], lw.int8)]


def test_explain_finds_the_strided_store():
    explanation = SourceKernel(Spread()).explain(np.zeros(2, "i8"), 3)
    assert [finding.kind for finding in explanation.findings] == ["gather"]
    assert "spread.txt" in str(explanation)
