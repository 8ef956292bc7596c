import re
from pathlib import Path

import pytest

import lanewise as lw


@pytest.fixture(scope="module")
def source(request):
    """The CUDA C++ that has the name of the file of tests."""
    return Path(request.path.with_name(request.path.stem.removeprefix("test_") + ".cu"))


@pytest.fixture(scope="module")
def module(source):
    return lw.CudaModule(source, ["--fmad=false"], bounds="raise")


@pytest.fixture
def line(source):
    """A pattern for the place of the line that ends in this comment."""

    def find(comment):
        lines = enumerate(source.read_text().splitlines(), 1)
        (number,) = (number for number, text in lines if text.endswith(f"// {comment}"))
        return rf'(?s:.*){re.escape(source.name)}", line {number}\b'

    return find
