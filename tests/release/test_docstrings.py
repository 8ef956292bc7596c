"""Every public name is explained, by `help` and in the manual's reference."""

import inspect
import pydoc
import re
from importlib import import_module
from pathlib import Path

import pytest

from lanewise import cuda
from lanewise.language.registry import Intrinsic


@pytest.fixture(scope="module")
def reference():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "tools" / "manual")
        return import_module("reference")


@pytest.fixture(scope="module")
def names(reference):
    roots = [reference.public_names.package(), *reference.public_names.returned_classes()]
    return [name for root in roots for name in root.walk()]


def test_every_public_name_has_a_docstring(names):
    """A field or a constant, which can have none, is named in backticks in that of its owner."""
    assert [name.path for name in names if not name.doc and not name.is_in_owners_doc] == []


def test_help_shows_the_docstrings_of_what_is_no_function(names):
    for name in names:
        is_plain = inspect.isroutine(name.thing) or inspect.isdatadescriptor(name.thing)
        if name.doc and not (
            is_plain or inspect.ismodule(name.thing) or inspect.isclass(name.thing)
        ):
            shown = pydoc.render_doc(name.thing, renderer=pydoc.plaintext)
            assert name.doc.splitlines()[0] in shown, name.path


def test_help_shows_the_parameters_of_an_intrinsic():
    assert "atomic.add(ary, idx, val)" in pydoc.render_doc(cuda.atomic.add)
    assert "libdevice.atan2f(x, y, /)" in pydoc.render_doc(cuda.libdevice.atan2f)
    assert str(inspect.signature(cuda.syncwarp)) == "(mask=None)"


def test_a_name_without_a_docstring_is_noticed(reference):
    def rule(ctx):
        pass

    for thing in (rule, Intrinsic(rule), property(rule), type("Bare", (dict,), {}), 1):
        assert reference.public_names.own_doc(thing) is None


def test_the_reference_has_every_public_name(reference, names):
    pages = reference.pages()
    code = re.findall(r"`([\w.]+)[`(]", "".join(text for _, _, text in pages))
    shown = {each.rpartition(".")[2] for each in code + [title.split()[0] for title, _, _ in pages]}
    assert [name.path for name in names if name.last not in shown] == []
