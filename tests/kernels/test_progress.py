"""Every wait ends, however it is written. Loops that only search keep their lanes."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda

pytestmark = pytest.mark.timeout(120)


def kernel_of(source):
    names = {"cuda": cuda, "np": np}
    exec(source, names)
    return cuda.jit(names["kernel"])


WAITS = {
    "vote": "while not cuda.any_sync(-1, cuda.atomic.add(flag, 0, 0) != 0): pass",
    "local array": "while seen[0] == 0: seen[0] = cuda.atomic.add(flag, 0, 0)",
    "global cell": "while out[t] == 0: out[t] = cuda.atomic.max(flag, 0, 0)",
    "shuffle": "while not cuda.shfl_sync(-1, 0 if t else cuda.atomic.or_(flag, 0, 0), 0): pass",
    "branch": "while not seen[0]:\n   if flag[0]: seen[0] = 1",
    "bounded": "for _ in range(10**9):\n   if cuda.atomic.add(flag, 0, 0): break",
    "few attempts": "for _ in range(4):\n   if cuda.atomic.add(flag, 0, 0): break",
    "bounded, plain": "for _ in range(10**12):\n   if flag[0]: break",
    "no break": "for _ in range(2000): k |= cuda.atomic.add(flag, 0, 0)\n  if not k: return",
    "no break, plain": "for _ in range(2000): cuda.threadfence(); k |= flag[0]\n  if not k: return",
    "round robin": "while flag[k] == 0: k = (k + 1) % 3",
    "each in turn": "while k < 3:\n   if flag[k]: k += 1",
    "sum": "while flag.sum() < 3: pass",
    "other name": "while alias[0] == 0: k += 1",
    "own ticket": "while flag[0] < 1 + t % 2: pass",
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_warp_waits_for_a_later_warp(device, wait):
    if wait == "few attempts" and str(device).startswith("cuda"):
        pytest.skip("CUDA does not promise that the other warp has run by then")
    kernel = kernel_of(f"""
def kernel(flag, alias, message, out):
 t, k = cuda.threadIdx.x, 0
 seen = cuda.local.array(1, np.int32)
 seen[0] = 0
 if t < 32:
  {WAITS[wait]}
  cuda.threadfence()
  out[t] = message[0]
 elif t == 32:
  message[0] = 7
  cuda.threadfence()
  for n in range(3): cuda.atomic.exch(flag, n, 2)
""")
    flag, message, out = (cuda.to_device(np.zeros(n, np.int32)) for n in (3, 1, 32))
    kernel[1, 64](flag, flag, message, out)
    assert out.copy_to_host().tolist() == [7] * 32


def test_threads_take_turns_from_last_to_first(device):
    @cuda.jit
    def countdown(turn, order):
        t, is_done = cuda.threadIdx.x, False
        while not is_done:
            if turn[0] == 63 - t:
                order[turn[0]] = t
                turn[0] += 1
                is_done = True

    order = np.zeros(64, np.int32)
    countdown[1, 64](np.zeros(1, np.int32), order)
    assert order.tolist() == list(range(63, -1, -1))


def test_a_lock_with_a_limit_on_its_attempts(device):
    @cuda.jit
    def count(locks, totals, gave_up):
        for attempt in range(1_000_000):
            which = attempt % 2
            if cuda.atomic.cas(locks, which, 0, 1) == 0:
                cuda.threadfence()
                totals[which] += 1
                cuda.threadfence()
                cuda.atomic.exch(locks, which, 0)
                return
        cuda.atomic.add(gave_up, 0, 1)

    locks, totals, gave_up = (np.zeros(2, np.int32) for _ in range(3))
    count[1, 32](locks, totals, gave_up)
    assert (totals.sum(), gave_up[0]) == (32, 0)


@pytest.mark.cpu_only("other devices run only so many blocks at once")
@pytest.mark.parametrize("takers", ["t == 0", "t < 2"])
def test_a_ticket_lock_across_blocks(device, takers):
    kernel = kernel_of(f"""
def kernel(tickets, serving, total):
 t = cuda.threadIdx.x
 if {takers}:
  mine = cuda.atomic.add(tickets, 0, 1)
  while cuda.atomic.add(serving, 0, 0) != mine: pass
  total[0] += 1
  cuda.atomic.add(serving, 0, 1)
""")
    tickets, serving, total = (np.zeros(1, np.int32) for _ in range(3))
    kernel[200, 32](tickets, serving, total)
    assert total[0] == tickets[0] >= 200


GRID_BARRIERS = {
    "one thread": "if t == 0:\n   while cuda.atomic.add(arrived, 0, 0) < goal: pass",
    "all threads": "while cuda.atomic.add(arrived, 0, 0) < goal: pass",
    "vote": "while cuda.syncthreads_or(t == 0 and cuda.atomic.add(arrived, 0, 0) < goal): pass",
}


@pytest.mark.cpu_only("other devices run only so many blocks at once")
@pytest.mark.parametrize("wait", GRID_BARRIERS)
def test_a_hand_made_barrier_among_more_blocks_than_cores(device, wait):
    kernel = kernel_of(f"""
def kernel(arrived, table):
 t, b, blocks = cuda.threadIdx.x, cuda.blockIdx.x, cuda.gridDim.x
 for step in range(1, table.shape[0]):
  table[step, b, t] = table[step - 1, (b + 1) % blocks, t]
  cuda.threadfence()
  cuda.syncthreads()
  goal = step * blocks
  if t == 0: cuda.atomic.add(arrived, 0, 1)
  {GRID_BARRIERS[wait]}
  cuda.syncthreads()
""")
    blocks = 2 * cuda.get_current_device().MULTIPROCESSOR_COUNT + 9
    table = np.zeros((4, blocks, 8), np.int64)
    table[0] = np.arange(blocks)[:, None]
    kernel[blocks, 8](np.zeros(1, np.int32), table)
    assert (table[3] == np.roll(table[0], -3, axis=0)).all()


def test_the_sanitizer_refuses_a_wait_for_a_later_block():
    @cuda.jit
    def meet(arrived):
        cuda.atomic.add(arrived, 0, 1)
        while cuda.atomic.add(arrived, 0, 0) < 2:
            pass

    with pytest.raises(lw.LaunchError, match="has not started"), lw.sanitize():
        meet[2, 1](np.zeros(1, np.int32))


SEARCHES = {
    "binary search": """
 low, high = 0, x.size
 while high - low > 1:
  middle = (low + high) // 2
  if x[middle] <= i: low = middle
  else: high = middle
 out[i] = low""",
    "search of a tile": """
 tile = cuda.shared.array(64, np.int32)
 tile[cuda.threadIdx.x] = x[i]
 cuda.syncthreads()
 k = 1
 while tile[k] < i: k = 2 * k + 1
 out[i] = k""",
    "own cell": """
 while out[i] > 1:
  if out[i] % 2: out[i] = 3 * out[i] + 1
  else: out[i] //= 2""",
    "hash table": """
 slot = x[i] % out.size
 for _ in range(out.size):
  if cuda.atomic.cas(out, slot, 0, x[i]) == 0: break
  slot = (slot + 1) % out.size""",
    "append": """
 for k in range(x.size):
  slot = cuda.atomic.add(x, 0, 1)
  if slot >= out.size: break
  out[slot] = k""",
    "running total": """
 amount = x[i]
 for k in range(x.size):
  out[k] = cuda.atomic.add(x, 0, amount)""",
    "one thread's lock in a counted loop": """
 for k in range(x.size):
  if cuda.threadIdx.x == 0:
   while cuda.atomic.cas(x, 0, 0, 1): pass
   cuda.threadfence()
   out[0] += 1
   cuda.threadfence()
   cuda.atomic.exch(x, 0, 0)
  cuda.syncthreads()""",
    "early exit": """
 for k in range(x.size):
  if out[0]: break
  if x[k] == i: out[0] = 1""",
}


@pytest.mark.parametrize("search", SEARCHES)
def test_a_search_is_not_taken_for_a_wait(search):
    kernel = kernel_of(f"def kernel(x, out):\n i = cuda.grid(1){SEARCHES[search]}")
    explanation = kernel.explain(np.zeros(64, np.int32), np.zeros(64, np.int32), block=64)
    assert {"wait", "general path"}.isdisjoint(finding.kind for finding in explanation.findings)


def test_recursion_has_its_whole_stack_in_a_thread_with_a_small_one(run_script):
    body = """
        import threading

        @cuda.jit(device=True)
        def depth(n):
            own = cuda.local.array(8, np.int64)
            own[n % 8] = 1
            return 0 if n == 0 else depth(n - 1) + own[n % 8]

        @cuda.jit
        def descend(out, n):
            out[0] = depth(n)

        def launch():
            descend[1, 1](out, 2000)
            print(out[0])
            try:
                descend[1, 1](out, 10**8)
            except RecursionError:
                print("refused")

        out = np.zeros(1, np.int64)
        descend[1, 1](out, 5)
        threading.stack_size(128 * 1024)
        thread = threading.Thread(target=launch)
        thread.start()
        thread.join()
    """
    assert run_script(body) == ["2000", "refused"]
