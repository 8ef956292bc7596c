"""Finding devices, and choosing the current one."""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple

from lanewise import environment
from lanewise.backends.cpu.device import CPU as CPU
from lanewise.backends.device import Device


class Scope(NamedTuple):
    """What the current thread or task has chosen, and launches depend on."""

    device: Device | None = None
    checker: Any = None  # A `checking.Checker`, False for none, or None for the default.


SCOPE = ContextVar("lanewise_scope", default=Scope())  # noqa: B039
_scopes: dict[Scope, Scope] = {}  # The launch fast path compares scopes by identity.


class ScopeChange(AbstractContextManager[Any]):
    """Takes effect at once. If it is used in a `with`, that undoes it and gives `subject`."""

    def __init__(self, subject: Any, **fields: Any) -> None:
        self._subject = subject
        scope = SCOPE.get()._replace(**fields)
        self._token = SCOPE.set(_scopes.setdefault(scope, scope))

    def __enter__(self) -> Any:
        return self._subject

    def __exit__(self, *error: object) -> None:
        SCOPE.reset(self._token)


def devices() -> list[Device]:
    """The devices that can run kernels here."""
    return [CPU]


def as_device(device: Device | str | None) -> Device:
    """None stands for the current device."""
    if device is None:
        return current_device()
    if isinstance(device, Device):
        return device
    wanted = "".join(str(device).lower().split())
    if wanted in ("cpu", "cpu:0"):
        return CPU
    raise ValueError(f"there is no device {device!r}; there is {', '.join(map(str, devices()))}")


def current_device() -> Device:
    """Where new arrays go, and where a launch on host arrays runs."""
    return SCOPE.get().device or as_device(environment.device() or CPU)


def use_device(device: Device | str) -> AbstractContextManager[Device]:
    """Makes a device current for this thread or task: for good, or for a `with` block."""
    chosen = as_device(device)
    return ScopeChange(chosen, device=chosen)
