"""A ticket is a tensor that stands for a run, and keeps it alive as long as its storage lives."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

import torch
from torch import Tensor

from lanewise.gradients.frameworks.pytorch.recording import Run

_RUNS: weakref.WeakValueDictionary[int, Run] = weakref.WeakValueDictionary()
_NUMBERS = itertools.count(1)


def blank() -> Tensor:
    return torch.zeros((), dtype=torch.int64, device="cpu")


def issue(run: Run | None) -> Tensor:
    if run is None:
        return blank()
    number = next(_NUMBERS)
    ticket = torch.full((), number, dtype=torch.int64, device="cpu")
    storage: Any = ticket.untyped_storage()
    storage._lanewise_run = _RUNS[number] = run
    return ticket


def redeem(ticket: Tensor) -> Run:
    if (run := _RUNS.get(int(ticket))) is None:
        raise RuntimeError(
            "the tape of a torch_op is gone, because a hook replaced the tensors that autograd had "
            "saved with copies; call the operation outside `saved_tensors_hooks` or `save_on_cpu`"
        )
    return run
