"""Registers launches as custom ops, and goes round the dispatcher where nothing is tracing.

Each op writes to tensors that its caller made, so a compiler plans their memory, and an op's fake does nothing.
"""

from collections.abc import Callable

import torch

_library = torch.library.Library("qkiln", "DEF")
_active_modes = torch._C._len_torch_dispatch_stack


def register(name: str, function: Callable[..., None], *written: str) -> None:
    _library.define(name + torch.library.infer_schema(function, mutates_args=written))
    _library.impl(name, function, "CompositeExplicitAutograd")
    torch.library.register_fake(f"qkiln::{name}", lambda *_, **__: None, lib=_library)


def is_traced(x: torch.Tensor) -> bool:
    """The dispatcher's way back into Python costs more than a launch."""
    return torch.compiler.is_compiling() or type(x) is not torch.Tensor or _active_modes() > 0
