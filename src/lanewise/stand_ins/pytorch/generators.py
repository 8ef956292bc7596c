"""The device's random numbers. As on a GPU, they are apart from the host's and differ from them."""

from __future__ import annotations

import threading
from typing import Any, Self

import torch
from torch import Tensor

from lanewise.stand_ins.pytorch.marks import CPU, CUDA, names_cuda
from lanewise.stand_ins.pytorch.patching import Function

RANDOM = frozenset(
    """
    rand randn randint randperm rand_like randn_like randint_like normal bernoulli binomial poisson
    multinomial normal_ uniform_ bernoulli_ random_ exponential_ geometric_ cauchy_ log_normal_
    kaiming_uniform_ dropout dropout_ dropout1d dropout2d dropout3d alpha_dropout feature_dropout
    feature_alpha_dropout native_dropout rrelu rrelu_ gumbel_softmax _standard_gamma
    _sample_dirichlet scaled_dot_product_attention multi_head_attention_forward lstm gru rnn_tanh
    rnn_relu fractional_max_pool2d fractional_max_pool3d svd_lowrank pca_lowrank
    """.split()
)
_SCRAMBLE = 0x6C616E65
_Real: Any = torch.Generator
_swapping = threading.RLock()


class _AnyGenerator(type(_Real)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _Real) if cls is Generator else super().__instancecheck__(value)


class Generator(_Real, metaclass=_AnyGenerator):  # type: ignore[misc]
    """`torch.Generator`. That of any device but "cuda" is PyTorch's own."""

    __module__ = "torch"

    def __new__(cls, device: Any = "cpu") -> Any:
        if cls is Generator:
            return _OfDevice() if names_cuda(device) else _Real(device)
        return super().__new__(cls, device)


class _OfDevice(_Real):  # type: ignore[misc]
    device = CUDA

    def manual_seed(self, seed: int) -> Self:
        super().manual_seed(seed)  # It checks the seed, and makes it unsigned.
        super().manual_seed(super().initial_seed() ^ _SCRAMBLE)
        return self

    def initial_seed(self) -> int:
        return int(super().initial_seed()) ^ _SCRAMBLE

    def seed(self) -> int:
        return int(super().seed()) ^ _SCRAMBLE

    def clone_state(self) -> _OfDevice:
        return _restored(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.get_state(),)


def _restored(state: Tensor) -> _OfDevice:
    generator = _OfDevice()
    generator.set_state(state)
    return generator


default = _OfDevice()
default.seed()


def check(generator: Any, is_on_device: bool) -> None:
    if generator is not None and isinstance(generator, _OfDevice) != is_on_device:
        wanted, found = (CUDA, CPU) if is_on_device else (CPU, CUDA)
        raise RuntimeError(
            f"Expected a '{wanted.type}' device type for generator but found '{found.type}'"
        )


def drawing(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Lends the host's generator the device's state, since not every function takes a generator."""
    if kwargs.get("generator") is not None:
        check(kwargs["generator"], is_on_device=True)
        return function(*args, **kwargs)
    host = torch.default_generator
    with _swapping:
        host_state = host.get_state()
        host.set_state(default.get_state())
        try:
            return function(*args, **kwargs)
        finally:
            default.set_state(host.get_state())
            host.set_state(host_state)


def _set_state(new_state: Tensor, device: Any = "cuda") -> None:
    default.set_state(new_state)


def _set_states(new_states: Any) -> None:
    for state in new_states:
        default.set_state(state)


def _manual_seed(seed: int) -> None:
    default.manual_seed(int(seed))


def _seed() -> None:
    default.seed()


MEMBERS = {
    "default_generators": (default,),
    "get_rng_state": lambda device="cuda": default.get_state(),
    "get_rng_state_all": lambda: [default.get_state()],
    "set_rng_state": _set_state,
    "set_rng_state_all": _set_states,
    **dict.fromkeys(("manual_seed", "manual_seed_all"), _manual_seed),
    **dict.fromkeys(("seed", "seed_all"), _seed),
    "initial_seed": default.initial_seed,
}
