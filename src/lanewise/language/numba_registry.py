"""What users have registered with `numba.extending`. Numba is looked at only once imported."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

_TARGETS = ("cuda", "gpu", "generic")  # The most particular goes first.


def overloads_of(function: object) -> Sequence[Any]:
    """The templates that `overload` or `register_jitable` made, in the order that Numba tries."""
    registry = _registry()
    return _functions(len(registry.globals)).get(id(function), ()) if registry else ()


def attributes_named(name: str) -> Sequence[Any]:
    """The same for `overload_attribute`, `overload_method` and `overload_classmethod`."""
    registry = _registry()
    return _attributes(len(registry.attributes)).get(name, ()) if registry else ()


def is_typed_at_low_level(function: object) -> bool:
    """Whether a user has declared it by `type_callable`, or by a template of their own."""
    registry = _registry()
    return any(
        template.__module__ == "numba.core.extending" or not is_numbas(template.__base__)
        for key, type in (registry.globals if registry else ())
        if key is function and not is_numbas(function)
        for template in getattr(type, "templates", ())
    )


def rank_of(template: Any) -> int:
    return _TARGETS.index(_target_of(template))


def is_for_gpu(template: Any) -> bool:
    return _target_of(template) != "generic"


def _target_of(template: Any) -> str:
    return template.metadata.get("target") or "generic"


def is_jitable(template: Any) -> bool:
    """Whether `register_jitable` made it, so that its function is its own implementation."""
    return bool(template._overload_func.__module__ == "numba.core.extending")


def _registry() -> Any:
    return getattr(sys.modules.get("numba.core.typing.templates"), "builtin_registry", None)


def is_numbas(thing: object) -> bool:
    packages = (getattr(thing, "__module__", None) or "").split(".")
    return packages[0] == "numba" and "tests" not in packages


def _usable(templates: list[Any]) -> list[Any]:
    """Numba's own versions of Python and NumPy need its runtime, so they are left out."""
    users = [
        template
        for template in templates
        if hasattr(template, "_overload_func") and _target_of(template) in _TARGETS
        if not is_numbas(template._overload_func) or is_jitable(template)
    ]
    return sorted(users, key=rank_of)


# Numba's lists only grow, so their lengths say whether these are up to date.
@lru_cache(1)
def _functions(count: int) -> dict[int, list[Any]]:
    found: dict[int, list[Any]] = {}
    for function, type in _registry().globals[:count]:
        found.setdefault(id(function), []).extend(getattr(type, "templates", ()))
    return {key: _usable(templates) for key, templates in found.items()}


@lru_cache(1)
def _attributes(count: int) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for template in _usable(_registry().attributes[:count]):
        found.setdefault(template._attr, []).append(template)
    return found
