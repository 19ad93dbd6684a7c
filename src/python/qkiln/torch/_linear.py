"""A linear layer."""

from typing import Any

import torch
from torch import Tensor

from .._checkpoint import Weights
from .._spec import Spec
from . import _cuda, _weights
from ._cuda import Device
from ._stored import QuantizedWeights
from ._weights import Source


def model_dtype(dtype: torch.dtype) -> torch.dtype:
    """bfloat16 has float32's range."""
    return dtype if dtype in _cuda.HALVES else torch.bfloat16


def checkpoint_dtype(weights: Weights) -> torch.dtype:
    return _cuda.DTYPES[weights._checkpoint.activation]


def spec_for_dense(name: str, n: int, k: int, dtype: torch.dtype, **changes: Any) -> Spec:
    """A bare type of weight gets scales of the model's type, as in C and in the tool."""
    spec = Spec.of(name, n, k)
    if name == spec.weight and spec == Spec(n, k, name):
        spec = spec.replace(scale_type=_cuda.TYPE_NAMES[dtype])
    return spec.replace(**changes)


class Linear(QuantizedWeights):
    """`torch.nn.Linear` with quantised weights, for inference. A call takes `qkiln.torch.matmul`'s keywords."""

    forward = QuantizedWeights.multiply

    @property
    def in_features(self) -> int:
        return self.spec.k

    @property
    def out_features(self) -> int:
        return self.spec.width

    @property
    def weight(self) -> Tensor:
        """For code that reaches into a linear layer: a dense copy, made anew each time."""
        return self.dequantize(self.dtype)

    @classmethod
    def from_tensors(
        cls,
        source: Source,
        spec: Spec,
        bias: Tensor | None = None,
        *,
        device: Device = None,
        dtype: torch.dtype = torch.float16,
    ) -> "Linear":
        """From a checkpoint's tensors, on any device. It goes on `device`, else their GPU, else the current one."""
        layer = cls(spec, device=_cuda.nearest_gpu(source.codes.device) if device is None else device, dtype=dtype)
        layer.assign(source, bias)
        return layer

    @classmethod
    def from_weights(
        cls,
        weights: Weights,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **changes: Any,
    ) -> "Linear":
        """From `qkiln.Checkpoint.read`. `changes` are fields of the spec that say how to run it, such as `gate`.

        `dtype` defaults to the checkpoint's.
        """
        layer = cls(weights.spec.replace(**changes), device=device, dtype=dtype or checkpoint_dtype(weights))
        layer.assign_weights(weights)
        return layer

    @classmethod
    def from_dense(
        cls,
        dense: torch.nn.Linear | Tensor,
        format_name: str = "uint4",
        *,
        bias: Tensor | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **changes: Any,
    ) -> "Linear":
        """Rounds a module, or an [N,K] matrix and `bias`, to the format `Spec.of(format_name, n, k, **changes)`."""
        if isinstance(dense, torch.nn.Linear):
            bias = dense.bias if bias is None else bias
            dense = dense.weight
        if not isinstance(dense, Tensor) or dense.dim() != 2:
            raise TypeError("dense must be a torch.nn.Linear or an [N,K] tensor")
        device = _cuda.nearest_gpu(dense.device) if device is None else _cuda.gpu(device)
        dtype = dtype or model_dtype(dense.dtype)
        _cuda.expect_dtype("dtype", dtype, _cuda.HALVES)
        spec = spec_for_dense(format_name, dense.shape[0], dense.shape[1], dtype, **changes)
        return cls.from_tensors(_weights.quantize(dense.detach().to(device), spec), spec, bias, dtype=dtype)
