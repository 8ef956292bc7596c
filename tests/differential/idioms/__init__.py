"""Random kernels made of what real kernels do. Each family of idioms has its file."""

import random
from contextlib import ExitStack
from importlib import import_module
from pkgutil import iter_modules

from differential.idioms.surroundings import surround
from differential.idioms.writer import Idiom, Needs, Writer

_FAMILIES = [import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__)]
IDIOMS = [each for family in _FAMILIES for each in vars(family).values() if isinstance(each, Idiom)]
_BLOCKS = [
    (1,), (5,), (16,), (32,), (33,), (64,), (70,), (128,),
    (1, 40), (1, 3), (8, 4), (4, 9), (2, 16), (32, 2), (16, 8), (35, 2),
    (4, 4, 4), (1, 1, 37), (8, 1, 5), (3, 5, 2), (32, 1, 2), (1, 6, 6),
]  # fmt: skip
# The first keeps the functions that are called twice. The second keeps all, the kernel's body too.
_KEPT_CALLS = [
    {
        "lanewise.passes.transforms.inline._MAX_GROWTH": 0,
        "lanewise.passes.transforms.inline._ALWAYS_INLINED_SIZE": 0,
    },
    {"lanewise.passes.transforms.inline._MAX_GROWTH": -1},
]
_SMALL_CACHE = {
    "lanewise.backends.cpu.planning.streaming.MIN_STREAMED_BYTES": 0,
    "lanewise.backends.cpu.planning.streaming.MIN_PREFETCHED_BYTES": 0,
}


def compose(seed):
    """The idioms take turns to lead, so that a run of seeds covers all of them evenly."""
    rng = random.Random(seed)
    leader = IDIOMS[seed % len(IDIOMS)]
    chosen = [leader, rng.choice(IDIOMS)] if rng.random() < 0.45 else [leader]
    guests = [chosen.pop()] if chosen[1:] and not chosen[1].needs and rng.random() < 0.7 else []
    rng.shuffle(chosen)
    blocks = leader.blocks if leader.blocks and rng.random() < 0.7 else _BLOCKS
    w = Writer(seed, rng, chosen + guests, rng.choice(blocks))
    w.guests += guests
    w.code("v0 = g")
    w.e.variables["v0"] = "i8"
    for position, each in enumerate(chosen):
        later = max((other.needs for other in chosen[position + 1 :]), default=Needs.NOTHING)
        w.may_return = later < Needs.EVERYONE
        with ExitStack() as surroundings:
            surround(w, each.needs, surroundings)
            each.write(w)
    w.make_room()
    if w.has_result:  # A store at the end would keep every atomic from being put off.
        w.code(f"{w.array('out', w.total)}[g] = v0")
    w.thresholds |= w.pick(*_KEPT_CALLS) if w.functions and w.chance(0.7) else {}
    w.thresholds |= _SMALL_CACHE if w.chance(0.25) else {}
    return w.program()
