"""Holds what the tape concludes from random indices to a count of who really touches each cell.

A wrong claim of ownership loses updates only when threads happen to collide, so differences would
seldom show it. `python tests/gradients/test_index_analyses.py FIRST_SEED COUNT` runs more seeds.
"""

import itertools
import random
import sys
from collections import Counter, defaultdict

import numpy as np
import pytest
from passes.harness import written

from lanewise import cuda
from lanewise.gradients.analysis.ownership import Ownership
from lanewise.gradients.launches.recorded import Launches
from lanewise.ir.walk import repeated
from lanewise.runtime.recording import Recording

SIZE = 1 << 16


def digits_of(chance, grid, block):
    """Expressions with their counts of values. Together they nearly always tell the thread."""
    a, b = chance.choice([2, 3, 4, 8]), chance.choice([2, 3, 4])
    c, total = chance.choice([a] * 5 + [2, 4]), grid * block
    return chance.choice(
        [
            [("g", total)],
            [("t", block), ("b", grid)],
            [(f"g % {a}", a), (f"g // {c}", -(-total // c))],
            [(f"t % {a}", a), (f"g // {c}", -(-total // c))],
            [(f"g % {a}", a), (f"t // {c}", -(-block // c)), ("b", grid)],
            [(f"g % {a}", a), (f"g // {a} % {b}", b), (f"g // {c * b}", -(-total // (c * b)))],
            [(f"g % {a * b} // {c}", b), (f"g % {a}", a), (f"g // {a * b}", -(-total // (a * b)))],
            [("(g & 3)", 4), (f"(g >> {chance.choice([2, 2, 3])})", -(-total // 4))],
        ]
    )


def index_from(chance, digits, item):
    """A sum, or a union of bits, whose digits lie side by side or overlap a little."""
    parts, places, place, is_binary = [], [], item, chance.random() < 0.25
    for text, count in digits:
        if chance.random() < 0.2:
            period = count + chance.choice([0, 0, 0, -1, 1]) or 1
            text = f"({text} + {chance.choice([1, 2, 'n'])}) % {period}"
        parts.append(f"({text}) * {place}")
        places += [place, -place] * (3 if "k" in text else 1)
        place *= 1 << (count - 1).bit_length() if is_binary else count + chance.choice([0, 0, 0, 1])
        place = max(place // 2 if chance.random() < 0.06 else place, 1)
    return f" {'|' if is_binary else '+'} ".join(parts), [*places, place]


def program_for(seed):
    """The lines of a kernel, its launch's shape, and its `n`."""
    chance = random.Random(seed)
    grid, block, turns = chance.randint(1, 3), chance.choice([4, 6, 8, 16]), chance.randint(1, 4)
    digits = digits_of(chance, grid, block)
    digits += [(chance.choice(["k", "k", "n - 1 - k", "k + t % 2"]), turns)] * (
        chance.random() < 0.8
    )
    chance.shuffle(digits)
    item = chance.choice([1, 1, 2, 3])
    index, places = index_from(chance, digits, item)
    near = [*[0] * len(places), 1, -1, *places]

    def access(form):
        other = index_from(chance, digits, item)[0] if chance.random() < 0.1 else index
        guard = chance.choice(["True"] * 5 + ["t == 1", "g < 7", "k > 0", "t % 2 == 0", "g > k"])
        return f"if {guard}: " + form.format(f"a[({other}) + {chance.choice(near)}]")

    forms = [chance.choice(["v += {}", "{} = v"]), "{} = v"]
    chance.shuffle(forms)
    lines = [
        "v = 0.5",
        "for k in range(n):",
        *(f"  {access(form)}" for form in forms),
        "out[g] = v",
    ]
    return lines, (grid, block), turns


class Log:
    """Stands for the array. It has each cell's accesses, in the order in which they were made."""

    def __init__(self):
        self.cells, self.thread = defaultdict(list), None

    def __getitem__(self, index):
        self.cells[index % SIZE].append((self.thread, "load"))
        return 0.0

    def __setitem__(self, index, value):
        self.cells[index % SIZE].append((self.thread, "store"))


class Analyser:
    def _record_launch(self, launch, run):
        self.step, _ = Launches().step_for(launch)


def check(seed):
    """Gives the claims that it has confirmed."""
    lines, (grid, block), n = program_for(seed)
    body, log = "".join(f"\n  {line}" for line in lines), Log()
    in_python = written(f"def kernel(a, out, n, g, t, b):{body}")
    for log.thread in itertools.product(range(grid), range(block)):
        b, t = log.thread
        in_python(log, {}, n, b * block + t, t, b)

    places = "g, t, b = cuda.grid(1), cuda.threadIdx.x, cuda.blockIdx.x"
    kernel = cuda.jit(written(f"def kernel(a, out, n):\n  {places}{body}"), bounds="unchecked")
    array = np.zeros(SIZE)
    with Recording(analyser := Analyser()):
        kernel[grid, block](array, np.zeros(grid * block), n)
    flows = analyser.step.pattern.flows
    if len(repeated(flows.kernel.body) & set(itertools.chain(*flows.accesses.values()))) != 2:
        return set()  # The compiler has moved or removed an access.
    claims, pairs = set(), list(zip(analyser.step.windows, flows.windows))
    for index, accesses in log.cells.items():
        address = array[index:].ctypes.data
        (window,) = (each for span, each in pairs if span.start <= address < span.stop)
        threads, kinds = zip(*accesses)
        assert window.ownership < Ownership.BLOCK or len({b for b, _ in threads}) == 1, lines
        assert window.ownership < Ownership.OWN or len(set(threads)) == 1, lines
        assert window.ownership < Ownership.ONCE or kinds == ("store",), lines
        claims.add(window.ownership.name)
        if len(set(threads)) == 1 and len(set(kinds)) == 2:  # Or else it has a race.
            order = "".join(kind[0] for kind in kinds)
            assert not (window.loads.initial and "sl" in order), lines
            assert not (window.loads.final and "ls" in order), lines
            claims.update(name for name, loads in window.loads._asdict().items() if loads)
    return claims


@pytest.mark.cpu_only("nothing is launched")
def test_claims_about_random_indices_are_true(device):
    claims = set().union(*map(check, range(200, 300)))
    assert claims == {"SHARED", "BLOCK", "OWN", "ONCE", "initial", "final"}


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print(Counter(claim for seed in range(first, first + count) for claim in check(seed)))
