"""Finding devices, and choosing the current one."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

from lanewise import environment, system
from lanewise.backends.cpu.device import CPU as CPU
from lanewise.backends.device import Absent, Device, Unavailable
from lanewise.errors import warn_user


class Scope(NamedTuple):
    """What the current thread or task has chosen, and launches depend on."""

    device: Device | None = None
    checker: Any = None  # A `checking.Checker`, False for none, or None for the default.
    is_recorded: bool = False  # Such a launch takes no fast path. See `recording.py`.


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


def _find_cuda() -> Sequence[Device | Unavailable]:
    try:
        ctypes.CDLL(system.NVIDIA_DRIVER)  # Most machines stop here, before anything is imported.
    except OSError:
        raise Absent(f"no NVIDIA driver is installed ({system.NVIDIA_DRIVER} is missing)") from None
    from lanewise.backends.cuda.device import find

    return find()


def _find_opencl() -> Sequence[Device | Unavailable]:
    environment.skip_unwritable_pyopencl_cache()
    from lanewise.backends.opencl.device import find

    return find()


_FINDERS = {"cuda": _find_cuda, "opencl": _find_opencl}
_surveys: dict[str, dict[str, Device | Unavailable]] = {"cpu": {"cpu": CPU}}
KINDS = ("cpu", *_FINDERS)


def survey(kind: str) -> dict[str, Device | Unavailable]:
    """The devices of a kind by id, or why one is unusable. If all are, the kind itself says why."""
    if kind not in _surveys:
        try:
            found = {f"{kind}:{n}": device for n, device in enumerate(_FINDERS[kind]())}
        except Unavailable as reason:
            found = {kind: reason}
        except ImportError as error:
            found = {kind: Unavailable(f"{error}; run `pip install 'lanewise[{kind}]'`")}
        _surveys.setdefault(kind, found)
    return _surveys[kind]


def devices_of(kind: str) -> list[Device]:
    return [device for device in survey(kind).values() if isinstance(device, Device)]


def devices() -> list[Device]:
    """The devices that can run kernels here."""
    return [device for kind in KINDS for device in devices_of(kind)]


def as_device(device: Device | str | None) -> Device:
    """None stands for the current device."""
    if device is None:
        return current_device()
    if isinstance(device, Device):
        return device
    kind, _, number = "".join(str(device).lower().split()).partition(":")
    if kind == "cpu" and number in ("", "0"):
        return CPU
    if kind in _FINDERS and (number or "0").isdecimal():
        wanted = f"{kind}:{int(number or 0)}"
        found = survey(kind).get(wanted) or survey(kind).get(kind)
        if isinstance(found, Device):
            return found
        if found:
            raise Unavailable(f"{wanted} is unavailable: {found}")
    raise ValueError(f"there is no device {device!r}; there is {', '.join(map(str, devices()))}")


def current_device() -> Device:
    """Where new arrays go, and where a launch on host arrays runs.

    Unless one was chosen, it is the NVIDIA GPU whose context is current, or the first usable one,
    or else the CPU.
    """
    return SCOPE.get().device or as_device(environment.device() or _default_device())


def _default_device() -> Device:
    if gpus := devices_of("cuda"):
        return next((gpu for gpu in gpus if gpu._is_current_for_others()), gpus[0])
    for reason in survey("cuda").values():
        if not isinstance(reason, Absent):
            _warn_of_unused_gpu(str(reason))
    return CPU


@cache
def _warn_of_unused_gpu(reason: str) -> None:
    message = f"kernels run on the CPU, since the GPU cannot be used: {reason}"
    warn_user(f"{message}. LANEWISE_DEVICE=cpu hides this warning", RuntimeWarning)


def use_device(device: Device | str) -> AbstractContextManager[Device]:
    """Makes a device current for this thread or task: for good, or for a `with` block."""
    chosen = as_device(device)
    return ScopeChange(chosen, device=chosen)
