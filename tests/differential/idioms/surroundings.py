"""Puts an idiom after a guard, in a branch, in a loop or in a function, as its needs allow."""

from contextlib import contextmanager

from differential.idioms.writer import Needs


def surround(w, needs, stack):
    choices = [_in_function]
    if needs < Needs.ONCE:
        choices += [_in_branch, _in_loop]
    if needs < Needs.EVERYONE and w.may_return:
        choices += [_after_guard]
    for choice in w.rng.sample(choices, min(len(choices), w.pick(0, 0, 0, 1, 1, 1, 2))):
        stack.enter_context(choice(w, needs))


@contextmanager
def _in_function(w, needs):
    with w.function() as function:
        yield
        w.code("return v0")
    w.code(f"v0 = {function()}")
    if needs < Needs.EVERYONE and w.chance(0.3):
        with _in_branch(w, needs):
            w.code(f"v0 = {function()}")


@contextmanager
def _after_guard(w, needs):
    if w.may_return:
        limit = w.number(w.rng.randint(w.total // 2, w.total))
        with w.under(f"if {w.pick(f'g >= {limit}', f'not g < {limit}', w.condition())}:"):
            w.code("return")
    yield


@contextmanager
def _in_branch(w, needs):
    for_block = w.pick("n > 5", "(b + n) % 3 != 0", "b != 1")
    with w.under(f"if {for_block if needs or w.chance(0.2) else w.condition()}:"):
        yield
    if w.chance(0.3):
        with w.under("else:"):
            w.absorb(w.small())


@contextmanager
def _in_loop(w, needs):
    turn = w.name("turn")
    count = w.pick("n % 3 + 1", "b % 2 + 1", *([] if needs else ["g % 3", w.below(4)]))
    is_while = w.chance(0.3)
    if is_while:
        w.code(f"{turn} = {count}")
    w.may_return &= needs < Needs.EVERYONE
    with w.under(f"while {turn} > 0:" if is_while else f"for {turn} in range({count}):", turn):
        if is_while:
            w.code(f"{turn} -= 1")
        yield
        if not needs and w.chance(0.3):
            with w.under(f"if {w.condition()}:"):
                w.code("break")
