"""A fault in a pass or a back end reaches the user as a CompileError, whoever compiles."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda


def test_launches_explain_and_export_name_the_kernel(monkeypatch, tmp_path):
    @cuda.jit(cache=False)
    def clear(x):
        x[0] = 0

    @lw.entry("void(float64[::1])")
    def clear_first(x):
        clear[1, 1](x)

    monkeypatch.setattr("lanewise.passes.pipeline.inline", lambda function: {}["missing"])
    for attempt in (
        lambda: clear[1, 1](np.ones(1)),
        lambda: clear.explain(np.ones(1)),
        lambda: lw.export(tmp_path / "libclear.so", clear_first, cpu="native"),
    ):
        with pytest.raises(lw.CompileError, match="KeyError") as caught:
            attempt()
        assert f'File "{__file__}", line' in str(caught.value)
        assert isinstance(caught.value.__cause__, KeyError)
