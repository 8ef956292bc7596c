"""What is public is promised for ever, so a change to it must be deliberate.

After adding to it, rewrite the list: `python tests/release/test_public_surface.py`.
"""

import importlib
import inspect
from pathlib import Path

import click

from lanewise.cli import main
from lanewise.language.types import Type
from lanewise.runtime.kernel import DeviceFunction, Kernel

LIST = Path(__file__).with_name("public_surface.txt")
MODULES = [
    "",
    ".algorithms",
    ".compat",
    ".cuda",
    ".cuda.cg",
    ".cuda.fp16",
    ".cuda.libdevice",
    ".cuda.random",
    ".memory",
    ".sanitizer",
    ".sycl",
]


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


def surface():
    lines = [line for cls in (Kernel, DeviceFunction) for line in members(cls.__name__, cls)]
    for module in (importlib.import_module(f"lanewise{suffix}") for suffix in MODULES):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            lines += [
                path + parameters(thing),
                *(members(path, thing) if inspect.isclass(thing) else ()),
            ]
    for name, command in main.commands.items():
        flags = [flag for p in command.params if isinstance(p, click.Option) for flag in p.opts]
        lines += [f"lanewise {name} {flag}".strip() for flag in ["", *flags]]
    return sorted(set(lines))


def test_the_public_surface_is_the_listed_one():
    listed, found = set(LIST.read_text().splitlines()), set(surface())
    assert not listed - found, f"broken promises: {sorted(listed - found)}"
    assert not found - listed, f"public but not listed: {sorted(found - listed)}"


if __name__ == "__main__":
    LIST.write_text("\n".join(surface()) + "\n")
