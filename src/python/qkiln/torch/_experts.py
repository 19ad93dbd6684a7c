"""The routed experts of a mixture."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from .._checkpoint import Weights
from . import _cuda, _weights
from ._cuda import Device
from ._linear import checkpoint_dtype, model_dtype, spec_for_dense
from ._matmul import quantize_x
from ._routing import Routing, combine, expert_layer, group_tokens
from ._stored import QuantizedWeights

# A gate that the kernels fuse, by name; or any function of the first product's rows.
Gate = str | Callable[[Tensor], Tensor]


def gate_fields(gate: Gate, interleaved: bool) -> dict[str, Any]:
    return {"gate": gate, "gate_interleaved": interleaved} if isinstance(gate, str) else {}


def stack_weights(
    experts: Iterable[Weights], count: int, device: Device, dtype: torch.dtype | None, changes: dict[str, Any]
) -> QuantizedWeights:
    stack = None
    for expert, weights in zip(range(count), experts, strict=True):
        if stack is None:
            dtype = dtype or checkpoint_dtype(weights)
            stack = QuantizedWeights(weights.spec.replace(experts=count, **changes), device=device, dtype=dtype)
        stack.assign_weights(weights, expert=expert)
    if stack is None:
        raise ValueError(f"count is {count}, but must be at least 1")
    return stack


def _stack_dense(
    dense: Tensor, bias: Tensor | None, name: str, device: torch.device, dtype: torch.dtype, changes: dict[str, Any]
) -> QuantizedWeights:
    if dense.dim() != 3 or (bias is not None and bias.shape != dense.shape[:2]):
        raise ValueError(f"experts' weights must be [E,N,K] and their bias [E,N], but the weights are {[*dense.shape]}")
    count, n, k = dense.shape
    stack = QuantizedWeights(spec_for_dense(name, n, k, dtype, experts=count, **changes), device=device, dtype=dtype)
    for expert in range(count):
        source = _weights.quantize(dense[expert].detach().to(device), stack.spec)
        stack.assign(source, None if bias is None else bias[expert], expert=expert)
    return stack


class Experts(torch.nn.Module):
    """`sum(weights * down(gate(gate_up(x))))` over each token's choices. The router is the caller's.

    The gate is that of gate_up's spec, or else `activation`, which gets rows that may be unwritten.
    """

    def __init__(
        self, gate_up: QuantizedWeights, down: QuantizedWeights, activation: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        super().__init__()
        if not gate_up.spec.experts or gate_up.spec.experts != down.spec.experts:
            raise ValueError(f"the specs have {gate_up.spec.experts} and {down.spec.experts} experts, but must agree")
        if activation is None and gate_up.spec.width != down.spec.k:
            raise ValueError(f"gate_up gives {gate_up.spec.width} channels, but down takes {down.spec.k}")
        self.gate_up, self.down, self.activation = gate_up, down, activation
        self.num_experts = down.spec.experts

    @classmethod
    def from_weights(
        cls,
        gate_up: Iterable[Weights],
        down: Iterable[Weights],
        count: int,
        *,
        gate: Gate = "silu",
        gate_interleaved: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **changes: Any,
    ) -> "Experts":
        """From `count` results of `qkiln.Checkpoint.read` each. Generators keep only one in memory at a time."""
        return cls(
            stack_weights(gate_up, count, device, dtype, changes | gate_fields(gate, gate_interleaved)),
            stack_weights(down, count, device, dtype, changes),
            None if isinstance(gate, str) else gate,
        )

    @classmethod
    def from_dense(
        cls,
        gate_up: Tensor,
        down: Tensor,
        format_name: str = "uint4",
        *,
        gate_up_bias: Tensor | None = None,
        down_bias: Tensor | None = None,
        gate: Gate = "silu",
        gate_interleaved: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **changes: Any,
    ) -> "Experts":
        """Rounds [E, 2 * inner, hidden] and [E, hidden, inner] to `Spec.of(format_name, n, k, **changes)`."""
        device = _cuda.nearest_gpu(down.device) if device is None else _cuda.gpu(device)
        dtype = dtype or model_dtype(down.dtype)
        _cuda.expect_dtype("dtype", dtype, _cuda.HALVES)
        gated = changes | gate_fields(gate, gate_interleaved)
        return cls(
            _stack_dense(gate_up, gate_up_bias, format_name, device, dtype, gated),
            _stack_dense(down, down_bias, format_name, device, dtype, changes),
            None if isinstance(gate, str) else gate,
        )

    def forward(
        self,
        x: Tensor,
        ids: Tensor,
        weights: Tensor | None = None,
        *,
        expert_map: Tensor | None = None,
        weights_on_input: bool = False,
    ) -> Tensor:
        """x is [..., hidden], and the rest are the fields of a `Routing`."""
        routing, first, second = Routing(ids, weights, expert_map, weights_on_input), self.gate_up, self.down
        if self.activation is None:
            return expert_layer(
                x, routing, first.packed, first.spec, second.packed, second.spec, gate_up_bias=first.bias,
                down_bias=second.bias, x_scale=first.x_scale, down_x_scale=second.x_scale,
            )  # fmt: skip
        codes, scales = (x, None) if first.spec.activation == "auto" else quantize_x(x, first.spec, first.x_scale)
        groups = group_tokens(codes, first.spec, routing, scales)
        inner = first.multiply(groups.rows, offsets=groups.offsets, x_scales=groups.x_scales, out_dtype=x.dtype)
        rows = second.multiply(self.activation(inner), offsets=groups.offsets)
        return combine(rows, second.spec, routing, groups.places)
