"""`cupy.random`. A seed repeats its numbers, but they are NumPy's and not cuRAND's."""

from __future__ import annotations

import os
from typing import Any, NoReturn

import numpy as np

from lanewise.stand_ins.cupy.arrays.array import ndarray, wrap
from lanewise.stand_ins.cupy.arrays.crossing import (
    SCALARS,
    Function,
    Wrapper,
    on_device,
    published,
    to_host,
)
from lanewise.stand_ins.importer import lacks

# Each takes `size` and then `dtype` after this many parameters.
_DISTRIBUTIONS = {
    0: "random_sample standard_cauchy standard_exponential standard_normal",
    1: "chisquare dirichlet exponential geometric logseries pareto poisson power rayleigh "
    "standard_gamma standard_t weibull zipf",
    2: "beta binomial f gamma gumbel laplace logistic lognormal negative_binomial "
    "noncentral_chisquare normal uniform vonmises wald",
    3: "hypergeometric noncentral_f triangular",
}
_OTHERS = "choice multivariate_normal permutation rand randint randn shuffle".split()
_OF_GENERATORS = """
    beta binomial chisquare dirichlet exponential f gamma geometric hypergeometric integers
    logseries poisson power random standard_exponential standard_gamma standard_normal uniform
""".split()
_ONLY_REAL_FLOATS = "lognormal normal random_sample standard_normal uniform".split()
_ONLY_SIZE = frozenset(["size"])
_IN_UNIT_INTERVAL = "random_sample"


def _drawing(
    name: str, dtype_position: int | None, host_class: type = np.random.RandomState
) -> Function:
    """A method that draws from `self._host`, and converts to a dtype that NumPy does not take."""
    of_host = getattr(host_class, name)
    of_device = on_device(of_host, 0)

    def draw(self: Any, *args: Any, **options: Any) -> Any:
        is_usual = len(args) < (dtype_position or 0) and options.keys() <= _ONLY_SIZE
        if is_usual and SCALARS.issuperset(map(type, args)):
            return wrap(np.asarray(of_host(self._host, *args, **options)))
        dtype = None
        if dtype_position is not None and len(args) > dtype_position:
            *args, dtype = args  # type: ignore[assignment]
        elif dtype_position is not None:
            dtype = options.pop("dtype", None)
        result = of_device(self._host, *args, **options)
        if type(result) is ndarray and (dtype is None or result._host.dtype == dtype):
            return result
        if dtype is not None and name in _ONLY_REAL_FLOATS and np.dtype(dtype).char not in "fd":
            raise TypeError("cupy.random only supports float32 and float64")
        host = np.asarray(to_host(result, []), dtype)
        if name == _IN_UNIT_INTERVAL:  # Rounding to float32 must not give 1.
            np.minimum(host, np.nextafter(1, 0, dtype=host.dtype), out=host)
        return wrap(host)

    draw.__name__ = name
    return draw


def _seed_of(seed: Any) -> Any:
    """CuPy takes any 64 bits, or an array."""
    if seed is None:
        return None
    values = np.asarray(to_host(seed, []))
    if values.dtype.kind not in "biu":
        raise TypeError(f"a seed must be an integer or an array of them, not {seed!r}")
    return values.astype(np.uint64).ravel().tolist()


class RandomState(Wrapper):
    __module__ = "cupy.random"
    random_sample: Function
    standard_normal: Function

    def __init__(self, seed: Any = None, method: int | None = None) -> None:
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        """A plain seed gives NumPy's numbers. A test that runs on both libraries is known to
        pass with those, and its tolerance may not hold for others."""
        words = _seed_of(seed)
        is_plain = words is not None and len(words) == 1 and words[0] < 2**32
        self._host = np.random.RandomState(words[0] if is_plain else np.random.PCG64(words))

    def rand(self, *size: int, dtype: Any = float) -> Any:
        return self.random_sample(size, dtype)

    def randn(self, *size: int, dtype: Any = float) -> Any:
        return self.standard_normal(size, dtype)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        if size is None:
            raise NotImplementedError("CuPy's choice needs a size")
        return _drawing("choice", None)(self, a, size, replace, p)

    def shuffle(self, a: Any) -> None:
        on_device(self._host.shuffle)(a)

    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "ignore",
        tol: float = 1e-8,
        method: str = "cholesky",
        dtype: Any = float,
    ) -> Any:
        if method not in ("cholesky", "eigh", "svd"):
            raise ValueError("method must be one of {'eigh', 'svd', 'cholesky'}")
        return _drawing("multivariate_normal", 5)(self, mean, cov, size, check_valid, tol, dtype)

    permutation = _drawing("permutation", None)
    randint = _drawing("randint", None)
    tomaxint = _drawing("tomaxint", None)


class BitGenerator:
    __module__ = "cupy.random"

    def __init__(self, seed: Any = None, *, size: int = -1) -> None:
        self._host = np.random.PCG64(seed)
        self._seed_seq = self._host.seed_seq  # Dask spawns a generator for each chunk from it.

    def random_raw(self, size: Any = None, output: bool = True) -> Any:
        bits = np.asarray(self._host.random_raw(size)).astype(np.int32)
        return wrap(bits) if output else None


class Generator(Wrapper):
    __module__ = "cupy.random"

    def __init__(self, bit_generator: BitGenerator) -> None:
        self.bit_generator = bit_generator

    @property
    def bit_generator(self) -> BitGenerator:
        return self._bits

    @bit_generator.setter
    def bit_generator(self, bits: BitGenerator) -> None:
        self._bits, self._host = bits, np.random.Generator(bits._host)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(lacks(f"cupy.random.Generator.{name}"))


for _count, _names in _DISTRIBUTIONS.items():
    for _name in _names.split():
        setattr(RandomState, _name, _drawing(_name, _count + 1))
for _name in _OF_GENERATORS:
    setattr(
        Generator,
        _name,
        _drawing(_name, 3 if _name in ("beta", "uniform") else None, np.random.Generator),
    )

_BIT_GENERATORS = {
    name: type(name, (BitGenerator,), {"__module__": "cupy.random"})
    for name in ("XORWOW", "MRG32k3a", "Philox4x3210")
}
_states: dict[int, RandomState] = {}  # By device.


def default_rng(seed: Any = None) -> Generator:
    if isinstance(seed, Generator):
        return seed
    return Generator(seed if isinstance(seed, BitGenerator) else _BIT_GENERATORS["XORWOW"](seed))


def get_random_state() -> RandomState:
    if 0 not in _states:
        seed = os.environ.get("CUPY_SEED")
        _states[0] = RandomState(None if seed is None else int(seed))
    return _states[0]


def set_random_state(rs: RandomState) -> None:
    if not isinstance(rs, RandomState):
        raise TypeError(f"Random state must be an instance of RandomState, not {type(rs)}")
    _states[0] = rs


def _of_current_state(name: str) -> Function:
    return lambda *args, **how: getattr(_states.get(0) or get_random_state(), name)(*args, **how)


def _random_integers(low: int, high: int | None = None, size: Any = None) -> Any:
    low, high = (1, low) if high is None else (low, high)
    return get_random_state().randint(low, high + 1, size)


def members() -> dict[str, Any]:
    names = [*" ".join(_DISTRIBUTIONS.values()).split(), *_OTHERS, "seed"]
    found = {
        **{name: _of_current_state(name) for name in names},
        **{name: _of_current_state("random_sample") for name in ("random", "ranf", "sample")},
        **{each.__name__: each for each in (default_rng, get_random_state, set_random_state)},
        **{each.__name__: each for each in (RandomState, BitGenerator, Generator)},
        **_BIT_GENERATORS,
        "multinomial": lambda *args, **options: _drawing("multinomial", None)(
            get_random_state(), *args, **options
        ),
        "random_integers": _random_integers,
        "reset_states": lambda: _states.clear(),
        "bytes": lambda length: get_random_state()._host.bytes(length),
    }
    return published("cupy.random", found)
