"""Compiles and loads a model's kernels ahead of its first call."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

import torch

from .._context import ANY_TOKENS
from ._parallel import RowParallelLinear
from ._stored import QuantizedWeights

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], what: str, total: int, shown: bool) -> Iterable[Item]:
    """A bar on standard error. tqdm comes with transformers, but not with PyTorch."""
    try:
        from tqdm.auto import tqdm
    except ImportError:
        return items
    bar: Iterable[Item] = tqdm(items, desc=what, total=total, disable=not shown)
    return bar


def expect_max_tokens(max_tokens: int | None) -> None:
    if max_tokens is not None and (not isinstance(max_tokens, int) or max_tokens < 1):
        raise ValueError(f"max_tokens is {max_tokens!r}, but must be a positive integer or None")


def prepare(model: torch.nn.Module, max_tokens: int | None = None, *, progress: bool = False) -> None:
    """Readies every qkiln layer of a model for calls of up to `max_tokens`, or of any size.

    A kernel that was left out is compiled and loaded by the call that needs it, which stalls the GPU.
    """
    expect_max_tokens(max_tokens)
    modules = list(model.modules())
    outputs = {id(module.local): module.reduce_dtype for module in modules if isinstance(module, RowParallelLinear)}
    ops = {module._op(outputs.get(id(module))) for module in modules if isinstance(module, QuantizedWeights)}
    # A token makes a row for each expert that it chooses.
    limits = {op: min((max_tokens or ANY_TOKENS) * (op.spec.experts or 1), ANY_TOKENS) for op in ops}
    kernels = {(op.context, name): (op, index) for op in ops for name, index in op.kernels(limits[op]).items()}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        compiles = [pool.submit(op.compile, index) for op, index in kernels.values()]
        for done in with_progress(as_completed(compiles), "Preparing kernels", len(compiles), progress):
            done.result()
    for op, limit in limits.items():
        op.prepare(limit)
