"""qkiln for PyTorch: functions for engines that own their parameters, and modules on top of them."""

from .._spec import Spec
from ._cuda import context
from ._experts import Experts
from ._linear import Linear
from ._matmul import matmul, quantize_x
from ._parallel import ColumnParallelLinear, RowParallelLinear
from ._prepare import prepare
from ._routing import Groups, Routing, combine, expert_layer, group_tokens
from ._stored import QuantizedWeights
from ._weights import Source, dequantize, pack, packed_size, quantize, supports, unpack

__all__ = [
    "ColumnParallelLinear",
    "Experts",
    "Groups",
    "Linear",
    "QuantizedWeights",
    "Routing",
    "RowParallelLinear",
    "Source",
    "Spec",
    "combine",
    "context",
    "dequantize",
    "expert_layer",
    "group_tokens",
    "matmul",
    "pack",
    "packed_size",
    "prepare",
    "quantize",
    "quantize_x",
    "supports",
    "unpack",
]
