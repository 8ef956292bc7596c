"""Writes the reference's pages, as Markdown, from the docstrings of the public names."""

import html
import inspect
import re
from enum import Enum

import click
import public_names

from lanewise.cli import main
from lanewise.language.registry import Intrinsic, Variable
from lanewise.language.simt.threads import Dim3
from lanewise.language.types import Type

MOST_HEADINGS = 25  # A module of more intrinsics than this, and nothing else, is one table.
# The intrinsics of `lanewise.cuda` are grouped by the module that defines them.
TOPICS = {
    "threads": "Threads, barriers and fences",
    "allocation": "Arrays",
    "atomics": "Atomics",
    "warps": "Warps",
    "cache_hints": "Cache hints",
    None: "Arithmetic",
}


def spelt(name):
    """As a program writes it, after `import lanewise as lw` and `from lanewise import cuda`."""
    return re.sub(r"^lanewise\.(?=cuda\.|sycl\.)", "", name.path).replace("lanewise.", "lw.")


def prose(doc):
    """A docstring is plain text, but for its backticks and its indented examples."""

    def escaped(paragraph):
        if paragraph.startswith("    "):
            return paragraph
        pieces = paragraph.split("`")
        pieces[::2] = (html.escape(text, quote=False).replace("*", r"\*") for text in pieces[::2])
        return "`".join(pieces)

    return "\n\n".join(map(escaped, (doc or "").split("\n\n")))


class _Spelling(str):
    """A default that a signature shows without quotes."""

    __repr__ = str.__str__


def parameters(thing, is_method=False):
    """Such as `(shape, dtype=float64)`, or nothing for what users do not call."""
    if inspect.isclass(thing):
        makers = [each for each in (thing.__init__, thing.__new__) if inspect.isfunction(each)]
        is_made_by_users = makers and not issubclass(thing, Enum) and not hasattr(thing, "_fields")
        return parameters(makers[0], is_method=True) if is_made_by_users else ""
    if not inspect.isfunction(thing) and not isinstance(thing, Intrinsic):
        return ""
    shown = []
    for parameter in list(inspect.signature(thing).parameters.values())[is_method:]:
        default = parameter.default
        if default is not parameter.empty and callable(default):
            default = _Spelling(getattr(default, "__name__", default))
        shown.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(shown))


def with_aliases(names):
    """Groups the names of one thing, with the one that the thing knows itself by first."""
    groups = {}
    for name in names:
        groups.setdefault(id(name.thing), []).append(name)

    def is_alias(name):
        own = getattr(name.thing, "__name__", None) or str(name.thing)
        return own.rpartition(".")[2] != name.last

    return [sorted(group, key=is_alias) for group in groups.values()]


def table(names):
    rows = ["| Name | Meaning |", "|---|---|"]
    for first, *aliases in with_aliases(names):
        spellings = [first.last + parameters(first.thing), *(alias.last for alias in aliases)]
        meaning = " ".join(prose(first.doc).split())
        rows.append(f"| {', '.join(f'`{each}`' for each in spellings)} | {meaning} |")
    return "\n".join(rows)


def methods(cls):
    """A definition list. Fields are left to the class's docstring."""
    for name in cls.members:
        if name.doc:
            yield f"`{name.last}{parameters(name.thing, is_method=True)}`"
            yield ":   " + prose(name.doc).replace("\n", "\n    ")


def section(name, aliases=(), level="##"):
    yield f"{level} `{spelt(name)}`"
    has_constructor = f"{name.path}.__" in public_names.SURFACE.read_text(encoding="utf-8")
    is_callable = has_constructor or not inspect.isclass(name.thing)
    if is_callable and (signature := parameters(name.thing)):
        yield f"```python\n{spelt(name)}{signature}\n```"
    yield prose(name.doc)
    if aliases:
        yield f"It is also called {' and '.join(f'`{spelt(each)}`' for each in aliases)}."
    if is_namespace(name):
        for member in name.members:
            yield from section(member, level=level)
    else:
        yield from methods(name)


def is_namespace(name):
    """Such as `cuda.atomic`. A module has a page of its own instead."""
    are_intrinsics = all(isinstance(each.thing, Intrinsic) for each in name.members)
    return bool(name.members) and are_intrinsics and not inspect.ismodule(name.thing)


def is_for_kernels(name):
    return isinstance(name.thing, (Intrinsic, Variable, Dim3, Type)) or is_namespace(name)


def module_page(title, doc, names):
    yield from (f"# {title}", prose(doc))
    names = [name for name in names if name.doc and not inspect.ismodule(name.thing)]
    types = [name for name in names if isinstance(name.thing, Type)]
    others = [name for name in names if not isinstance(name.thing, Type)]
    if len(others) > MOST_HEADINGS and all(isinstance(each.thing, Intrinsic) for each in others):
        yield table(others)
    else:
        for first, *aliases in with_aliases(others):
            yield from section(first, aliases)
    if types:
        yield from ("## Types", table(types))


def topic_of(name):
    thing = name.members[0].thing if is_namespace(name) else name.thing
    module = getattr(thing, "_rule", thing).__module__.rpartition(".")[2]
    return TOPICS.get(module, TOPICS[None])


def kernels_page(title, names):
    yield from (f"# {title}", "These names work only inside a kernel or a device function.")
    types = [name for name in names if isinstance(name.thing, Type)]
    for topic in TOPICS.values():
        yield f"## {topic}"
        for name in names:
            if not isinstance(name.thing, Type) and topic_of(name) == topic:
                yield from section(name, level="###")
    yield from ("## Short vectors", inspect.getdoc(type(types[0].thing)), table(types))


def objects_page():
    yield "# Objects that calls return"
    yield "Their members are public. Their classes are not, so do not import or subclass those."
    named = {id(name.thing) for name in public_names.package().walk()}
    for name in public_names.returned_classes():
        if id(name.thing) not in named:
            yield from section(name)


def commands_page():
    yield "# The `lanewise` command"
    yield "`python -m lanewise` is the same command."
    for name, command in main.commands.items():
        context = click.Context(command, info_name=f"lanewise {name}", terminal_width=88)
        yield from (f"## `lanewise {name}`", f"```text\n{command.get_help(context)}\n```")


def pages():
    """The title, the file's name and the text of each page."""
    found = {}
    for module in public_names.package().walk():
        if module.path == "lanewise.cuda":
            inside = [name for name in module.members if is_for_kernels(name)]
            outside = [name for name in module.members if not is_for_kernels(name)]
            for_kernels, for_host = f"{module.path} in kernels", f"{module.path} on the host"
            found[for_kernels] = kernels_page(for_kernels, inside)
            found[for_host] = module_page(for_host, module.doc, outside)
        elif inspect.ismodule(module.thing):
            found[module.path] = module_page(module.path, module.doc, module.members)
    found["Objects that calls return"] = objects_page()
    found["The command"] = commands_page()
    return [
        (title, f"reference/{re.sub(r'[. ]', '-', title).lower()}.md", "\n\n".join(blocks) + "\n")
        for title, blocks in found.items()
    ]
