"""What is public is promised for ever, so a change to it must be deliberate.

After adding to it, extend the list: `python tests/release/test_public_surface.py`.
"""

import importlib
import inspect
from pathlib import Path
from types import SimpleNamespace

import click
import numpy as np

import lanewise as lw
import pytest_lanewise
from lanewise import cuda, sycl
from lanewise.cli import main
from lanewise.language.types import Type

LIST = Path(__file__).with_name("public_surface.txt")
MODULES = [
    "",
    ".algorithms",
    ".block",
    ".compat",
    ".cuda",
    ".cuda.cg",
    ".cuda.fp16",
    ".cuda.libdevice",
    ".cuda.random",
    ".memory",
    ".sanitizer",
    ".sycl",
    ".tma",
    ".warp",
]


MADE = (lw.Array, lw.CompileError, lw.SanitizerError, lw.TmaDescriptor)  # Only by lanewise.
NOT_FOR_IMPORT_STAR = {
    "lanewise.algorithms": ["zip"],
    "lanewise.cuda": ["compile", "libdevice", "random"],
}


def parameters(thing):
    """Names, kinds and simple defaults, which read the same in every version of Python."""
    if not inspect.isfunction(thing):
        return ""

    def bare(parameter):
        default = parameter.default
        is_simple = default is parameter.empty or type(default) in (
            type(None),
            bool,
            int,
            float,
            str,
        )
        return parameter.replace(annotation=parameter.empty, default=default if is_simple else ...)

    return str(inspect.Signature([bare(p) for p in inspect.signature(thing).parameters.values()]))


def members(name, cls):
    if issubclass(cls, Type):  # Users only name types; their methods are the compiler's.
        return
    ours = [base for base in cls.__mro__ if base.__module__.startswith("lanewise")]
    for member in {key for base in ours for key in vars(base) if not key.startswith("_")}:
        yield f"{name}.{member}{parameters(inspect.getattr_static(cls, member))}"


def described(path, thing):
    yield path + parameters(thing)
    if inspect.isclass(thing):
        yield from members(path, thing)
        for maker in () if thing in MADE else (thing.__init__, thing.__new__):
            if inspect.isfunction(maker) and maker.__module__.startswith("lanewise"):
                yield f"{path}.{maker.__name__}{parameters(maker)}"
    elif isinstance(thing, SimpleNamespace):
        yield from (f"{path}.{name}" for name in vars(thing) if not name.startswith("_"))


def objects():
    """One of each kind of object that users get, to find what no module or class lists."""

    def nothing(x):
        pass

    kernel, x = cuda.jit(nothing), np.zeros(1)
    item_kernel = sycl.kernel(nothing)
    with lw.profile() as profile:
        kernel[1, 1](x)
    return [
        kernel,
        kernel[1, 1],
        kernel.compile("(float64[::1],)"),
        kernel.explain(x),
        profile,
        profile.kernels[0],
        profile.kernels[0].lines[0],
        cuda.jit(nothing, device=True),
        cuda.vectorize(nothing),
        cuda.guvectorize(["(f8[:],)"], "(n)->")(nothing),
        cuda.reduce(nothing),
        cuda.In(x),
        cuda.stream(),
        cuda.event(),
        cuda.gpus,
        cuda.get_current_device(),
        cuda.current_context(),
        cuda.current_context().get_memory_info(),
        cuda.mapped_array(1),
        lw.entry("void(float64[:])")(nothing),
        lw.tma_descriptor(lw.empty(4, "f4"), 4),
        lw.CompileError(""),
        lw.torch_op(nothing),
        lw.CudaModule("__global__ void nothing() {}").kernel("nothing"),
        cuda.declare_device("nothing", "void()"),
        cuda.CUSource(""),
        lw.SanitizerError(""),
        lw.void(lw.int32),
        lw.memory.HostResource(),
        lw.memory.LimitingResource(None, 1),
        lw.memory.PoolResource(),
        lw.memory.StatisticsResource(),
        item_kernel,
        sycl.call_kernel_async(item_kernel, sycl.Range(0), [])[0],
        sycl.NdRange(1, 1),
        sycl.LocalAccessor(1, "f4"),
    ]


def surface():
    lines, listed = [], set()
    for module in (
        importlib.import_module(f"lanewise{suffix}") for suffix in [*MODULES, ".cuda.bf16"]
    ):
        for name in [*module.__all__, *NOT_FOR_IMPORT_STAR.get(module.__name__, [])]:
            lines += described(f"{module.__name__}.{name}", getattr(module, name))
            listed.add(id(getattr(module, name)))
    with lw.use_device("cpu"):
        for thing in objects():
            cls, attributes = type(thing), getattr(thing, "__dict__", ())
            lines += [] if id(cls) in listed else members(cls.__name__, cls)
            lines += [f"{cls.__name__}.{key}" for key in attributes if not key.startswith("_")]
    for name, command in main.commands.items():
        flags = [flag for p in command.params if isinstance(p, click.Option) for flag in p.opts]
        lines += [f"lanewise {name} {flag}".strip() for flag in ["", *flags]]
    options = SimpleNamespace(addoption=lambda flag, **_: lines.append(f"pytest {flag}"))
    pytest_lanewise.pytest_addoption(options)
    return sorted(set(lines))


def extends(new, old):
    """Whether the line `new` is `old` with more keyword-only parameters that have defaults."""
    (name, before), (new_name, after) = _split(old), _split(new)
    star = next((n for n, each in enumerate(after) if each.startswith("*")), len(after))
    keywords = [each for each in after[star + 1 :] if "=" not in each or each in before]
    kept = after[: star + 1] + keywords
    return name == new_name and before in (kept, kept[:-1] if kept[-1:] == ["*"] else kept)


def _split(line):
    name, _, rest = line.partition("(")
    return name, [each for each in rest.removesuffix(")").split(", ") if each]


def test_only_optional_keywords_extend_a_signature():
    assert extends("f(x, *, a=1)", "f(x)") and extends("f(*x, a=1, b=2)", "f(*x, a=1)")
    for new in ["f(x, *, a)", "f(x, a=1)", "f(y)", "f()", "g(x)", "f(*, x)"]:
        assert not extends(new, "f(x)")
    assert not extends("f(*, a=2)", "f(*, a=1)")


def test_the_public_surface_is_the_listed_one():
    listed, found = set(LIST.read_text().splitlines()), set(surface())
    broken = [old for old in listed - found if not any(extends(new, old) for new in found)]
    assert not broken, f"broken promises: {sorted(broken)}"
    assert not found - listed, f"public but not listed: {sorted(found - listed)}"


def test_every_public_name_loads_without_the_optional_packages(run_script):
    """The tests' environment has them all, and a new user's has none."""
    words = run_script(f"""
        import importlib, sys
        optional = "cuda pyopencl ml_dtypes numba torch jax tvm_ffi dask pytest".split()
        assert sys.modules.keys().isdisjoint(optional)
        sys.modules.update(dict.fromkeys(optional))
        for suffix in {MODULES}:
            module = importlib.import_module("lanewise" + suffix)
            [getattr(module, name) for name in dir(module) + module.__all__]
        import lanewise.cli
        with lw.memory.using(lw.memory.PoolResource()):
            print(lw.algorithms.reduce(lw.asarray([1, 2])), len(lw.devices()))
    """)
    assert words == ["3", "1"]


def test_importing_the_package_is_enough_to_reach_its_vocabularies(run_script):
    assert run_script("print(lw.sycl.Range(3).size())") == ["3"]


if __name__ == "__main__":
    LIST.write_text("\n".join(sorted({*LIST.read_text().splitlines(), *surface()})) + "\n")
