"""Faults that users have hit elsewhere. Each docstring names what goes wrong there."""

import sys

import pytest

# Caches


def test_cache_notices_an_edited_callee_in_another_file(tmp_path, run_script):
    """A cached kernel keeps running the old body of a function that it imports."""
    main = """
        from formulas import adjust

        @cuda.jit(cache=True)
        def apply(out):
            out[0] = adjust(out[0])

        out = np.array([20])
        apply[1, 1](out)
        print(out[0])
    """
    for operator, want in [("+", "23"), ("*", "60")]:
        (tmp_path / "formulas.py").write_text(
            f"from lanewise import cuda\n@cuda.jit(device=True)\n"
            f"def adjust(x):\n    return x {operator} 3\n"
        )
        assert run_script(main) == [want]


def test_cache_tells_closures_apart(run_script):
    """Kernels from one factory share a cache entry although they capture different functions."""
    main = """
        @cuda.jit(device=True)
        def square(x):
            return x * x

        @cuda.jit(device=True)
        def negate(x):
            return -x

        def build(step):
            @cuda.jit(cache=True)
            def apply(out):
                out[0] = step(out[0])
            return apply

        for step in (square, negate, square):
            out = np.array([7])
            build(step)[1, 1](out)
            print(out[0])
    """
    for _ in ("cold", "warm"):
        assert run_script(main) == ["49", "-7", "49"]


# The life of the process

COUNTING_KERNEL = """
        @cuda.jit
        def count_up(out):
            i = cuda.grid(1)
            for k in range(i, out.size, cuda.gridsize(1)):
                out[k] = k

        def launch_is_right(dtype=np.int64):
            out = lw.zeros(4096, dtype=dtype)
            count_up[16, 8](out)
            return bool((out.copy_to_host() == np.arange(4096)).all())
"""


def test_exit_with_shared_arrays_still_alive(run_script):
    """Deleters run while the interpreter shuts down and abort the process."""
    printed = run_script(
        COUNTING_KERNEL
        + """
        import atexit

        imported = lw.from_dlpack(np.zeros(64))
        count_up[2, 8](imported)
        exported = np.from_dlpack(lw.zeros(64, dtype=np.float32))
        cycle = [imported, exported, imported.__dlpack__(max_version=(1, 0))]
        cycle.append(cycle)
        atexit.register(lambda: print(launch_is_right()))
    """
    )
    assert printed == ["True"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
def test_launch_in_a_forked_child(run_script):
    """The child inherits a thread pool without its threads and waits forever."""
    printed = run_script(
        COUNTING_KERNEL
        + """
        import os
        import signal

        print(launch_is_right(), flush=True)
        pid = os.fork()
        if pid == 0:
            signal.alarm(60)
            os._exit(0 if launch_is_right() and launch_is_right(np.float32) else 1)
        print(os.waitpid(pid, 0)[1], launch_is_right())
    """
    )
    assert printed == ["True", "0", "True"]


def test_first_launch_from_several_threads_at_once(run_script):
    """Threads that race to the first compilation of the process get internal errors."""
    printed = run_script(
        COUNTING_KERNEL
        + """
        import threading
        from concurrent.futures import ThreadPoolExecutor

        gate = threading.Barrier(4)

        def work(dtype):
            gate.wait()
            return launch_is_right(dtype)

        with ThreadPoolExecutor(4) as pool:
            print(*pool.map(work, [np.int32, np.float64, np.int32, np.uint16]))
    """
    )
    assert printed == ["True"] * 4


# Windows' console runs the handler in a thread of its own. There `os.kill` would end the process.
CTRL_C = """
        import os, signal, sys, threading
        from functools import partial

        signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
        send = signal.raise_signal if sys.platform == "win32" else partial(os.kill, os.getpid())
        ctrl_c = threading.Timer(0.3, send, [signal.SIGINT])
"""


def test_interrupt_during_launches(run_script):
    """Ctrl-C during compiled code is swallowed or crashes the interpreter."""
    printed = run_script(
        COUNTING_KERNEL
        + CTRL_C
        + """
        busy = cuda.device_array(1 << 20, dtype=np.int64)
        print(launch_is_right())
        try:
            ctrl_c.start()
            while True:
                count_up[256, 8](busy)
                cuda.synchronize()
        except KeyboardInterrupt:
            print("interrupted", launch_is_right())
    """
    )
    assert printed == ["True", "interrupted", "True"]


def test_interrupt_of_a_kernel_that_never_ends(run_script):
    """One endless launch can be stopped only by killing the process."""
    printed = run_script(
        COUNTING_KERNEL
        + CTRL_C
        + """
        @cuda.jit
        def spin(state):
            i = cuda.grid(1)
            while state[i] % 2 == 1:
                state[i] += 2

        spin[4, 64](np.zeros(256, np.int64))
        try:
            ctrl_c.start()
            spin[4, 64](np.ones(256, np.int64))
        except KeyboardInterrupt:
            print("interrupted", launch_is_right())
    """
    )
    assert printed == ["interrupted", "True"]
