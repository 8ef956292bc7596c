"""Runs many programs, and outlives those that hang or crash.

PYTHONPATH=tests python -m differential.campaign FIRST_SEED COUNT
"""

import argparse
import multiprocessing
import signal
import sys
import time
from collections import Counter
from functools import partial

from differential.compare import WITHOUT, check, ways_for
from differential.generator import generate
from differential.idioms import compose
from lanewise.backends.device import UnsupportedOnDevice
from lanewise.passes import driver

_WAITED_SECONDS = 300  # For a hang that uses no processor time.


def supervise(work, jobs, seconds):
    """Gives each job with what `work` returned for it in a child process, and how that died."""
    context, child = multiprocessing.get_context("fork"), None
    for job in jobs:
        if not child:
            pipe, other_end = context.Pipe()
            child = context.Process(target=_serve, args=(work, other_end, seconds), daemon=True)
            child.start()
            other_end.close()
        pipe.send(job)
        try:
            yield job, pipe.recv(), None
        except EOFError:
            child.join()
            is_late = -child.exitcode in (signal.SIGPROF, signal.SIGALRM)
            yield job, None, "it hangs" if is_late else f"it crashes with status {child.exitcode}"
            child = None
    if child:
        child.kill()


def _serve(work, pipe, seconds):
    """The timers' signals end the process, wherever it is."""
    while True:
        job = pipe.recv()
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.alarm(_WAITED_SECONDS)
        pipe.send(work(*job))


def _try(make, seed, way):
    """What went wrong if anything, and what to count."""
    with driver.counting() as seen:
        try:
            check(make(seed), [way])
        except UnsupportedOnDevice:
            return None, [f"refused by {way}"]
        except Exception as error:
            return f"{type(error).__name__}: {' '.join(str(error).split()):.300}", [way]
    return None, [way] if way in WITHOUT else [way, *map(str, seen)]


def _has_any(seed, idioms):
    return any(name.startswith(tuple(idioms)) for name in compose(seed).idioms)


def _jobs(seeds, options):
    for seed in seeds:
        ways = options.way or ways_for(seed, options.ways_each)
        ways = [*ways, *WITHOUT] if options.skip_each else ways
        turn, rest = divmod(seed, options.device_every)
        if options.device and not rest:
            ways = [*ways, options.device[turn % len(options.device)]]
        yield from ((seed, way) for way in ways)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--arithmetic", action="store_true", help="run generator.py's programs")
    parser.add_argument("--ways-each", type=int, default=1, help="how many ways of the CPU's")
    parser.add_argument("--way", action="append", help="in place of those: 'without hoist', opencl")
    parser.add_argument("--skip-each", action="store_true", help="also without each optimisation")
    parser.add_argument("--device", action="append", help="one more way for some programs")
    parser.add_argument("--device-every", type=int, default=11, help="for one program in so many")
    parser.add_argument("--only", action="append", help="an idiom or its family")
    parser.add_argument("--without", action="append", help="an idiom or its family")
    parser.add_argument("--seconds", type=float, default=20, help="of processor time: then a hang")
    parser.add_argument("--show", action="store_true", help="only print the programs")
    options = parser.parse_args()
    make = generate if options.arithmetic else compose
    seeds = range(options.first, options.first + options.count)
    if options.only:
        seeds = [seed for seed in seeds if _has_any(seed, options.only)]
    if options.without:
        seeds = [seed for seed in seeds if not _has_any(seed, options.without)]
    if options.show:
        print(*map(make, seeds), sep="\n")
        return
    counts, failed, started = Counter(), set(), time.monotonic()
    results = supervise(partial(_try, make), _jobs(seeds, options), options.seconds)
    for (seed, way), result, death in results:
        fault, counted = result or (death, [way])
        counts.update(counted)
        if fault:
            failed.add(seed)
            print(f"FAILED {seed}, {way}, {getattr(make(seed), 'idioms', '')}: {fault}", flush=True)
    print(f"Counts: {dict(sorted(counts.items()))}")
    minutes = (time.monotonic() - started) / 60
    print(f"{len(seeds)} programs from seed {options.first} in {minutes:.1f} minutes: ", end="")
    print(f"{len(failed)} failed {sorted(failed)}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
