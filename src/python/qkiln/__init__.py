"""Multiplies activations by quantised weights on NVIDIA GPUs.

This module needs nothing but Python. `qkiln.torch` needs PyTorch, and `load` and `quantize` need transformers too.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from . import _abi
from ._checkpoint import Checkpoint, LayerInfo, Weights
from ._context import Context, Op
from ._errors import Error, InvalidArgumentError, NoGpuError, UnsupportedError
from ._spec import Spec

if TYPE_CHECKING:
    from ._transformers import load as load
    from ._transformers import quantize as quantize

__all__ = [
    "Checkpoint",
    "Context",
    "Error",
    "InvalidArgumentError",
    "LayerInfo",
    "NoGpuError",
    "Op",
    "Spec",
    "UnsupportedError",
    "Weights",
]
__version__: str = _abi.core.qk_version().decode()


def __getattr__(name: str) -> object:
    if name in ("load", "quantize"):
        return getattr(import_module("._transformers", __name__), name)
    if name == "torch":
        return import_module(".torch", __name__)
    raise AttributeError(f"module 'qkiln' has no attribute {name!r}")
