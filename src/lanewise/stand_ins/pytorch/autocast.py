"""`torch.autocast("cuda")`, by the CPU's autocast and a table of where CUDA's differs."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from lanewise.stand_ins.pytorch.patching import Function

_HALVES = (torch.float16, torch.bfloat16)
# CUDA computes these in float32 (ATen/autocast_mode.h), with what is made of them.
_IN_FLOAT32 = frozenset(
    """
    acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow __pow__
    __rpow__ __rdiv__ __rtruediv__ softplus layer_norm rms_norm group_norm cosine_similarity
    poisson_nll_loss cosine_embedding_loss nll_loss cross_entropy hinge_embedding_loss kl_div
    l1_loss smooth_l1_loss huber_loss mse_loss margin_ranking_loss multilabel_margin_loss
    soft_margin_loss triplet_margin_loss multi_margin_loss binary_cross_entropy_with_logits dist
    pdist cdist renorm logsumexp interpolate prod softmax softmin log_softmax cumprod cumsum sum
    norm normalize linalg_vector_norm linalg_matrix_norm linalg_norm
    """.split()
)
# It computes these in half precision, where the CPU does not.
_IN_HALF = frozenset("mv addmv addr linalg_multi_dot chain_matmul".split())


def call(name: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs an operation on the device, under CUDA's setting rather than the CPU's."""
    is_enabled, dtype = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
    if is_enabled and name == "binary_cross_entropy":
        raise RuntimeError(
            "binary_cross_entropy and BCELoss are unsafe to autocast; use "
            "binary_cross_entropy_with_logits or BCEWithLogitsLoss"
        )
    if is_enabled and kwargs.get("out") is None and kwargs.get("dtype") is None:
        if name in _IN_FLOAT32:
            args = _cast(args, _HALVES, torch.float32)
        elif name in _IN_HALF:
            args = _cast(args, (*_HALVES, torch.float32), dtype)
    was_enabled, old_dtype = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    torch.set_autocast_enabled("cpu", is_enabled)
    torch.set_autocast_dtype("cpu", dtype)
    try:
        return function(*args, **kwargs)
    finally:
        torch.set_autocast_enabled("cpu", was_enabled)
        torch.set_autocast_dtype("cpu", old_dtype)


def _cast(value: Any, sources: tuple[torch.dtype, ...], target: torch.dtype) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_cast(item, sources, target) for item in value)
    return value.to(target) if isinstance(value, Tensor) and value.dtype in sources else value
