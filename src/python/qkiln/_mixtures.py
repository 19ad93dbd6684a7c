"""Stands in for the modules in which transformers stacks a block's experts."""

from typing import Any

import torch
from torch import Tensor

from ._checkpoint import Checkpoint, LayerInfo
from .torch import Experts
from .torch._experts import Gate

_FUSED_GATES = {"SiLU": "silu", "SiLUActivation": "silu", "GELUActivation": "gelu", "GELUTanh": "gelu-tanh"}


class _DenseBatchExperts(Experts):
    """Llama 4 gives every expert its own copy of every token."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        inner = self.gate_up.multiply(x.reshape(self.num_experts, -1, x.shape[-1]))
        return self.down.multiply(inner).reshape(x.shape)


def _is_llama4(module: torch.nn.Module) -> bool:
    return type(module).__name__ == "Llama4TextExperts"


def is_experts(module: torch.nn.Module) -> bool:
    """All but Llama 4's are called with x, ids and weights, and say how they are stored."""
    return _is_llama4(module) or (hasattr(module, "_apply_gate") and hasattr(module, "is_transposed"))


def hollow(module: torch.nn.Module) -> None:
    """Leaves each parameter's shape, which initialisers may look at, but nothing to load or to move."""
    for name, parameter in list(module.named_parameters(recurse=False)):
        delattr(module, name)
        setattr(module, name, torch.empty_like(parameter, device="meta", requires_grad=False))


def _gate_of(module: Any) -> Gate:
    gate: Gate
    if _is_llama4(module):
        return _FUSED_GATES[type(module.act_fn).__name__]
    if not module.has_gate:
        gate = module.act_fn
    elif module._apply_gate.__name__ == "_default_apply_gate":
        gate = _FUSED_GATES.get(type(module.act_fn).__name__, module._apply_gate)
    else:
        gate = module._apply_gate
    return gate


def _kind_of(module: torch.nn.Module) -> type[Experts]:
    return _DenseBatchExperts if _is_llama4(module) else Experts


def from_checkpoint(
    module: Any,
    checkpoint: Checkpoint,
    layers: list[LayerInfo],
    options: dict[str, Any],
) -> Experts:
    count = module.down_proj.shape[0]
    first: list[list[str]] = [[] for _ in range(count)]
    second: list[list[str]] = [[] for _ in range(count)]
    for layer in sorted(layers, key=lambda layer: layer.role != "gate"):
        if layer.expert is None or layer.expert >= count:
            raise ValueError(f"{layer.name} is none of the config's {count} experts")
        (second if layer.role == "down" else first)[layer.expert].append(layer.name)
    if not all(first) or not all(second):
        raise ValueError("some of its experts are quantised, and some are dense or missing")
    gate_up, down = map(checkpoint.read, first), map(checkpoint.read, second)
    return _kind_of(module).from_weights(gate_up, down, count, gate=_gate_of(module), **options)


def from_dense(module: Any, name: str, options: dict[str, Any]) -> Experts | None:
    """None if a width is no multiple of 8."""
    up = "gate_up_proj" if hasattr(module, "gate_up_proj") else "up_proj"
    gate_up, down = getattr(module, up), module.down_proj
    if _is_llama4(module) or module.is_transposed:
        gate_up, down = gate_up.mT, down.mT
    if gate_up.shape[2] % 8 or down.shape[2] % 8:
        return None
    options = options | {"gate_up_bias": getattr(module, f"{up}_bias", None)}
    options["down_bias"] = getattr(module, "down_proj_bias", None)
    experts = _kind_of(module).from_dense(gate_up, down, name, gate=_gate_of(module), **options)
    # A gate that is the module's method keeps it alive.
    hollow(module)
    return experts
