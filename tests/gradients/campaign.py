"""Checks the gradients of many programs, and outlives those that hang or crash.

PYTHONPATH=tests python -m gradients.campaign FIRST_SEED COUNT
"""

import argparse
import sys
import time
from collections import Counter
from functools import partial

import lanewise as lw
from differential.campaign import supervise
from gradients.generator import generate
from gradients.slopes import SetAside, check
from lanewise.backends.device import UnsupportedOnDevice


def _try(device, program):
    """The outcome, what there is to say of it, and the processor time that it took."""
    started = time.process_time()
    try:
        with lw.use_device(device):
            slope = check(program)
        outcome, detail = "agreed" if slope.value else "agreed on zero", ""
    except SetAside as reason:
        outcome, detail = "set aside", str(reason)
    except UnsupportedOnDevice:
        outcome, detail = "unsupported on the device", ""
    except Exception as error:
        outcome, detail = "FAILED", f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
    return outcome, detail, time.process_time() - started


def _outcomes(programs, options):
    work, jobs = partial(_try, options.device), ((program,) for program in programs)
    for (program,), result, death in supervise(work, jobs, options.seconds):
        yield program, *(result or ("FAILED", death, 0))


def _smaller_bodies(body):
    for n, statement in enumerate(body):
        yield (*body[:n], *body[n + 1 :])
        for inner in _smaller_bodies(statement.body or ()):
            yield (*body[:n], statement._replace(body=inner), *body[n + 1 :])


def _smaller(program):
    """The program without one of its launches, or one of its statements."""
    launches, functions = program.launches, program.functions
    for n in range(len(launches) if launches[1:] else 0):
        rest = (*launches[:n], *launches[n + 1 :])
        used = tuple(f for f in functions if f.name.startswith(tuple(each.kernel for each in rest)))
        yield program._replace(launches=rest, functions=used)
    for n, function in enumerate(functions):
        for body in _smaller_bodies(function.body):
            changed = function._replace(body=body)
            yield program._replace(functions=(*functions[:n], changed, *functions[n + 1 :]))


def reduced(program, fault, options):
    """A program from which nothing more can go, if it is still to fail in the same way."""
    kind = fault.partition(":")[0]
    while True:
        tried = _outcomes(_smaller(program), options)
        failing = (each for each, _, detail, _ in tried if detail.partition(":")[0] == kind)
        if not (smaller := next(failing, None)):
            return program
        program = smaller


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=30, help="of processor time: then a hang")
    parser.add_argument("--reduce", action="store_true", help="print a small form of each failure")
    parser.add_argument("--show", action="store_true", help="only print the programs")
    options = parser.parse_args()
    programs = map(generate, range(options.first, options.first + options.count))
    if options.show:
        print(*programs, sep="\n")
        return
    counts, total_seconds = Counter(), 0
    for program, outcome, detail, seconds in _outcomes(programs, options):
        counts[outcome] += 1
        total_seconds += seconds
        if detail:
            print(f"{outcome} {program.seed}: {detail}", flush=True)
        if outcome == "FAILED" and options.reduce:
            print(reduced(program, detail, options), flush=True)
    print(f"{options.count} programs from seed {options.first}: {dict(counts)}")
    print(f"Each took {total_seconds / options.count:.2f} s of processor time.")
    sys.exit(bool(counts["FAILED"]))


if __name__ == "__main__":
    main()
