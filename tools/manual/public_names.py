"""The public names, as tests/release/public_surface.txt lists them, with their docstrings."""

import contextlib
import functools
import importlib
import inspect
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import lanewise
from lanewise import _native
from lanewise.cuda import bf16

SURFACE = Path(__file__).parents[2] / "tests" / "release" / "public_surface.txt"
PACKAGE = Path(lanewise.__file__).parent
INSTANCE_ATTRIBUTE = object()  # Stands for a member that only a class's instances have.


@dataclass
class Name:
    path: str
    thing: object
    doc: str | None  # What `help` shows for the thing itself.
    is_in_owners_doc: bool = False  # As a field of a class is, which can have no docstring.
    members: list["Name"] = field(default_factory=list)

    @property
    def last(self):
        return self.path.rpartition(".")[2]

    def walk(self):
        yield self
        for member in self.members:
            yield from member.walk()


@functools.cache
def listed():
    """The names of each module, class or namespace, by its path."""
    lines = SURFACE.read_text(encoding="utf-8").splitlines()
    # The list leaves bf16 out, because it needs a package that users may not have.
    lines += ["lanewise.cuda.bf16", *(f"lanewise.cuda.bf16.{name}" for name in bf16.__all__)]
    members = defaultdict(set)
    for line in lines:
        path = line.partition("(")[0]
        if " " in path or "__" in path:  # A command, or a constructor.
            continue
        while "." in path:
            path, _, name = path.rpartition(".")
            members[path].add(name)
    return members


def own_doc(thing):
    """Not the docstring of the thing's class, nor one that Python made up."""
    if inspect.isclass(thing):
        doc = thing.__doc__
        is_made_up = doc and doc.startswith(f"{thing.__name__}(")
        return inspect.cleandoc(doc) if doc and not is_made_up else None
    doc = inspect.getdoc(thing)  # A method inherits the docstring of the one that it overrides.
    if not doc or doc == inspect.getdoc(type(thing)) or doc.startswith("Alias for field"):
        return None
    return doc


def _mentions(owner, name):
    documented = owner.__mro__ if inspect.isclass(owner) else [owner]
    return any(f"`{name}`" in (each.__doc__ or "") for each in documented)


def _member(owner, name):
    if inspect.isclass(owner):
        return inspect.getattr_static(owner, name, INSTANCE_ATTRIBUTE)
    if inspect.ismodule(owner) and not hasattr(owner, name):
        return importlib.import_module(f"{owner.__name__}.{name}")
    return getattr(owner, name)


def described(path, thing):
    name = Name(path, thing, own_doc(thing))
    things = {each: _member(thing, each) for each in sorted(listed().get(path, ()), key=str.lower)}
    instances = Counter(map(type, {id(member): member for member in things.values()}.values()))
    for last, member in things.items():
        found = described(f"{path}.{last}", member)
        kind = type(member)
        if not found.doc and not inspect.isroutine(member) and not inspect.isclass(member):
            found.is_in_owners_doc = not isinstance(member, property) and _mentions(thing, last)
            is_only_instance = instances[kind] == 1 and kind.__module__.startswith("lanewise")
            if is_only_instance and not found.is_in_owners_doc:  # Such as `cuda.gpus`.
                found.doc = own_doc(kind)
        name.members.append(found)
    return name


@functools.cache
def _modules_by_class():
    found = defaultdict(list)
    for file in sorted(PACKAGE.rglob("*.py")):
        parts = file.relative_to(PACKAGE.parent).with_suffix("").parts
        if "stand_ins" not in parts and "compat" not in parts:
            for name in re.findall(r"^class (\w+)", file.read_text(encoding="utf-8"), re.M):
                found[name].append(".".join(parts).removesuffix(".__init__"))
    return found


def _class_called(name):
    """The list has only the bare name, which several classes may bear. Its members decide."""
    modules = [_native]
    for module in _modules_by_class()[name]:
        with contextlib.suppress(ModuleNotFoundError):  # A namesake may need CUDA's bindings.
            modules.append(importlib.import_module(module))
    classes = [getattr(module, name) for module in modules if hasattr(module, name)]

    def members_of(cls):
        return sum(hasattr(cls, each) or _mentions(cls, each) for each in listed()[name])

    return max(classes, key=members_of)


@functools.cache
def package():
    """`lanewise`, with all that can be reached from it by name."""
    return described("lanewise", lanewise)


@functools.cache
def returned_classes():
    """The classes of objects that calls return. Those of `package` have their fields here."""
    return [described(name, _class_called(name)) for name in sorted(listed()) if _is_bare(name)]


def _is_bare(path):
    return path.partition(".")[0] != "lanewise"
