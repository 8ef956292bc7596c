import asyncio
import gc
import logging
import random
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from remote_device import REMOTE

import lanewise as lw
from lanewise import cuda
from lanewise.memory import (
    HostResource,
    LimitingResource,
    MemoryResource,
    PoolResource,
    StatisticsResource,
    using,
)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with lw.use_device("cpu"):
        yield


class Ledger(MemoryResource):
    """Gives out numbers that are not memory, and records every misuse."""

    def __init__(self):
        self.live, self.faults, self.numbers = {}, [], iter(range(1, 10**9))

    def allocate(self, nbytes, stream=None):
        ptr = next(self.numbers)
        self.live[ptr] = nbytes, stream
        return ptr

    def deallocate(self, ptr, nbytes, stream=None):
        if self.live.pop(ptr, None) != (nbytes, stream):
            self.faults.append(ptr)


def test_every_allocation_goes_through_the_current_resource(anywhere):
    counts = StatisticsResource(PoolResource(lw.memory.current(anywhere)))
    assert counts.device is anywhere
    with using(counts):
        first = lw.zeros(100)
        arrays = [first.copy(), cuda.to_device(np.ones(100)), cuda.device_array_like(first)]
        arrays += [lw.asarray([1.0] * 100), first[::2], lw.empty(0)]
    assert (counts.current_count, counts.current_bytes) == (5, 4000)
    assert arrays[1].tolist() == [1] * 100
    del arrays, first
    assert (counts.current_bytes, counts.peak_bytes, counts.total_count) == (0, 4000, 5)


def test_a_resource_serves_only_its_own_device():
    with using(StatisticsResource()) as counts:
        lw.zeros(4, device=REMOTE)
    assert str(counts.device) == "cpu" and counts.total_count == 0


def test_array_keeps_its_resource_alive():
    with using(PoolResource(upstream := StatisticsResource())) as pool:
        view = np.asarray(lw.zeros(8)[2:])
    alive = weakref.ref(pool)
    del pool
    assert alive() is not None
    del view
    assert alive() is None and upstream.current_bytes == 0


def test_using_is_for_a_thread_or_task_and_the_default_for_the_process():
    default, local = HostResource(), HostResource()
    previous = lw.memory.set_default(default)
    try:
        with ThreadPoolExecutor(1) as other:
            other.submit(int).result()
            with using(local):
                assert lw.memory.current("cpu") is local
                assert other.submit(lw.memory.current, "cpu").result() is default
    finally:
        assert lw.memory.set_default(previous) is default

    async def keeps_its_own():
        with using(HostResource()) as mine:
            await asyncio.sleep(0)
            return lw.memory.current() is mine

    async def both():
        return await asyncio.gather(keeps_its_own(), keeps_its_own())

    assert asyncio.run(both()) == [True, True]
    with pytest.raises(TypeError, match="expected an instance of"):
        lw.memory.set_default(HostResource)


def test_failure_names_the_size_and_the_amount_in_use():
    with using(LimitingResource(None, 1e3)):
        kept = lw.empty(600, "u1")
        with pytest.raises(MemoryError, match=r"401 bytes on cpu.*600 in use.*limit of 1000"):
            lw.empty(401, "u1")
        assert lw.empty(400, "u1").size == 400
    for size in (2**60, 2**70):
        with pytest.raises(MemoryError, match=rf"{size} bytes on cpu, where arrays have \d+"):
            lw.empty(size, "u1")


@pytest.mark.parametrize("answer, error", [(0, MemoryError), (None, TypeError), (-8, TypeError)])
def test_resource_that_returns_no_address(answer, error):
    class Broken(HostResource):
        def allocate(self, nbytes, stream=None):
            return answer

    with using(Broken()), pytest.raises(error, match="Broken"):
        lw.empty(1)


def test_pool_sheds_its_cache_and_retries_once():
    pool = PoolResource(limit := LimitingResource(HostResource(), 4096))
    pool.deallocate(pool.allocate(3072), 3072)
    pool.allocate(2048)
    assert (pool.cached_bytes, limit.current_bytes) == (0, 2048)
    with pytest.raises(MemoryError, match=r"3000 bytes.*2048 in use"):
        pool.allocate(3000)


steps = st.one_of(
    st.tuples(st.sampled_from([0, 1, 256, 257, 320, 1000, 1024, 2**26 + 1]), st.sampled_from("ab")),
    st.integers(0, 50),
    st.just("release"),
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(steps, max_size=40))
def test_pool_agrees_with_a_model(script):
    classes = [quarters << shift for shift in range(6, 30) for quarters in (4, 5, 6, 7)]
    pool = PoolResource(upstream := Ledger())
    used, cached = [], set()
    for step in script:
        if step == "release":
            pool.release()
            cached.clear()
        elif isinstance(step, tuple):
            block = min(size for size in classes if size >= step[0]), step[1]
            reusable = {ptr for ptr in cached if upstream.live[ptr] == block}
            ptr = pool.allocate(*step)
            assert ptr in reusable if reusable else ptr not in cached
            assert upstream.live[ptr] == block and ptr not in dict(used)
            cached.discard(ptr)
            used.append((ptr, step))
        elif used:
            ptr, request = used.pop(step % len(used))
            pool.deallocate(ptr, *request)
            cached.add(ptr)
        assert upstream.live.keys() == cached | dict(used).keys() and not upstream.faults
        assert pool.cached_bytes == sum(upstream.live[ptr][0] for ptr in cached)


def test_threads_and_the_collector_never_share_a_block():
    limit = LimitingResource(PoolResource(), 10**9)
    counts = StatisticsResource(limit)

    def churn(seed):
        sizes = random.Random(seed)
        with using(counts):
            for turn in range(400):
                cycle = [lw.empty(sizes.choice([8, 40, 500]), "i8", device="cpu")]
                cycle.append(cycle)  # So that the collector frees it, within a later allocation.
                cycle[0].fill(seed)
                if turn % 50 == 0:
                    limit.upstream.release()
                assert set(cycle[0].tolist()) == {seed}

    interval, threshold = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(1e-5)
    gc.set_threshold(5, 2, 10**6)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(churn, range(4)))
    finally:
        sys.setswitchinterval(interval)
        gc.set_threshold(*threshold)
    gc.collect()
    assert (counts.total_count, counts.current_count, limit.current_bytes) == (1600, 0, 0)


def test_freeing_never_raises_and_leaves_a_debug_line(caplog, capsys):
    class Failing(HostResource):
        def deallocate(self, ptr, nbytes, stream=None):
            raise OSError("driver gone")

    caplog.set_level(logging.DEBUG, "lanewise.memory")
    for resource in (Failing(), StatisticsResource(Failing()), pool := PoolResource(Failing())):
        with using(resource):
            lw.empty(4)
    pool.release()
    assert [(r.levelname, "driver gone" in r.message) for r in caplog.records] == [
        ("DEBUG", True)
    ] * 3
    assert capsys.readouterr() == ("", "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
def test_fork_while_threads_allocate_and_exit_with_a_failing_resource(run_script):
    printed = run_script("""
        import os, signal, sys, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)

        class Failing(lw.memory.HostResource):
            def deallocate(self, ptr, nbytes, stream=None):
                raise SystemExit("cannot free")

        pool = lw.memory.PoolResource(Failing())
        lw.memory.set_default(lw.memory.StatisticsResource(lw.memory.LimitingResource(pool, 1e6)))
        kept = lw.zeros(9)
        with lw.memory.using(Failing()):
            sys.kept_to_the_end = lw.zeros(9)

        def churn():
            while True:
                lw.empty(100)

        sys.setswitchinterval(1e-5)
        threading.Thread(target=churn, daemon=True).start()
        for _ in range(10):
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(int(lw.zeros(100)[99]))
            print(os.waitpid(child, 0)[1])
    """)
    assert printed == ["0"] * 10
