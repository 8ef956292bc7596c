"""Keeps a kernel in lanes although its threads wait, or may not reach a barrier together.

Each cause has two halves. The first comes before the planner, and leaves a kernel that can be split
into regions. The second works on the regions.

| Cause | Before the planner | On the regions |
|---|---|---|
| Branches that only rejoin after a barrier's block | `exits.py` | |
| A barrier under a test that may diverge | `forks.py` | `groups.py` |
| Warps that straddle a block's rows | `flat_blocks.py` | |
| A count of the threads that have come | `head_counts.py` | |
| A loop that waits or meets, whose test differs among threads | `loop_tests.py` | |
| A wait for another thread | `retries.py` | `retries.py` |
| A barrier of the whole grid | `grid_barriers.py` | `grid_barriers.py` |
"""
