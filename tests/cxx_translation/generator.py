"""Random functions in C++, with integers of every type, pointers, and any control flow.

PYTHONPATH=tests python -m cxx_translation.generator FIRST_SEED COUNT
"""

import random
import sys
import tempfile
from pathlib import Path

from cxx_translation.host_oracle import Cases, names_in

TYPES = [
    "int", "int", "int", "unsigned", "unsigned", "i64", "u64", "short", "unsigned short",
    "signed char", "unsigned char", "bool",
]  # fmt: skip
NUMBERS = (
    "0 1 2 3 7 31 32 255 256 -1 -5 1u 0x7fffffffu 0x80000000u 2654435761u 1103515245 3ll".split()
)
OPERATORS = "+ + - - * * & | ^ < <= > >= == != && ||".split()
VARIABLES, LABELS = [f"v{n}" for n in range(5)], 3


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.readable = ["a", "b", "place"]
        self.has_gotos = self.random.random() < 0.4

    def number(self, depth=2):
        pick = self.pick
        if not depth or self.random.random() < 0.15:
            return pick([pick(NUMBERS), *[pick(self.readable)] * 3])
        x, y, z = (self.number(depth - 1) for _ in range(3))
        return pick(
            [
                *[f"({x} {pick(OPERATORS)} {y})"] * 6,
                f"({x} {pick('/%')} divisor({y}))",
                f"({x} {pick('/%')} {pick(['4', '7', '-3', '16u'])})",
                f"({x} {pick(['<<', '>>'])} {pick([f'({y} & 31)', '1', '31'])})",
                f"({x} ? {y} : {z})",
                f"(({pick(TYPES)}){x})",
                f"({pick('-~!')}({x}))",
                self.cell(x) if len(self.readable) > 3 else x,
            ]
        )

    def cell(self, index):
        return self.pick(
            [f"words[{index} & 7]", f"p[{index} & 3]", f"((short *)others)[{index} & 15]"]
        )

    def loop(self, depth):
        """Its counter is declared at the top, so that a `goto` may enter it."""
        pick, counter = self.pick, f"n{depth}"
        start, bound = f"({self.number(1)} & 7) - {pick('002')}", f"({self.number(1)} & 7)"
        test, step = pick([("<", "+= 1"), ("<=", "+= 3"), ("<", "+= 2u"), (">", "-= 1")])
        head = f"for ({counter} = {start}; {counter} {test} {bound}; {counter} {step})"
        return f"{head} {{ if (--fuel < 0) break; {self.body(depth - 1, True)} }}"

    def statement(self, depth, is_in_loop):
        pick, x = self.pick, self.number()
        choices = [
            *[lambda: f"{pick(VARIABLES)} {pick(['=', '+=', '*=', '^=', '-='])} {x};"] * 4,
            lambda: f"h << {x};",
            lambda: f"{{ auto item = {x}; {self.cell(self.number(1))} = item; }}",
            lambda: f"p = {pick(['words', 'others', 'rows[a & 1]'])} + ({x} & 3);",
            lambda: f"if ({x} & 1) {pick(['break', 'continue']) if is_in_loop else 'return h'};",
        ]
        if self.has_gotos:
            choices += [
                lambda: f"if ({x} & 2 && --fuel > 0) goto to{pick(range(LABELS))}; LABEL"
            ] * 2
        if depth:

            def inner():
                return self.body(depth - 1, is_in_loop)

            choices += [
                *[lambda: self.loop(depth)] * 2,
                lambda: f"if ({x}) {{ {inner()} }} else {{ {inner()} }}",
                lambda: (
                    f"switch (({x}) & 3) {{ case 0: {inner()} case 2: {inner()} break; "
                    f"default: {inner()} }}"
                ),
            ]
        return pick(choices)()

    def body(self, depth, is_in_loop=False):
        count = self.random.randint(1, 2 + depth)
        return "\n".join(self.statement(depth, is_in_loop) for _ in range(count))

    def function(self, name):
        lines = [f"{self.pick(TYPES)} {variable} = {self.number(1)};" for variable in VARIABLES]
        lines += [f"{self.pick(TYPES[:7])} n{depth} = 0;" for depth in (1, 2)]
        self.readable += [*VARIABLES, "n1", "n2"]
        pieces = f"{self.body(2)}\nLABEL {self.body(2)}".split("LABEL")
        for label in range(LABELS):
            pieces[self.random.randrange(len(pieces))] += f" to{label}:;"
        return "\n".join(
            [
                f"CASE({name}) {{",
                "int words[8] = {a, b, 3}, others[8] = {b, 5, a}, *p = words, fuel = 20;",
                "int *rows[] = {others, words}, place = a & 63; Hash h;",
                *lines,
                *pieces,
                f"return h << {' << '.join(VARIABLES)} << n1 << n2 << *p << others[b & 7];",
                "}",
            ]
        )


def write(folder, seeds):
    """A file with a case for each seed."""
    head = (
        '#include "cases.h"\n'
        "template <class T> BOTH auto divisor(T x) { return +x == 0 || +x == -1 ? 5 : +x; }"
    )
    source = folder / f"from_{seeds[0]}.cu"
    source.write_text("\n".join([head, *(_Writer(n).function(f"seed_{n}") for n in seeds), ""]))
    return source


def main(first, count):
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        for start in range(first, first + count, 10):
            source = write(Path(folder), range(start, min(start + 10, first + count)))
            cases = Cases(source, Path(folder))
            for name in names_in(source):
                try:
                    cases.check(name)
                except Exception as error:
                    failed.append(name)
                    print(f"FAILED {name}: {error!r:.300}", flush=True)
    print(f"{count} programs from seed {first}: {len(failed)} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
