"""Stands in for the modules in which transformers stacks a block's experts."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._checkpoint import Checkpoint, LayerInfo
from ._errors import UnsupportedError
from ._scaled import Scaled
from .torch import Experts, QuantizedWeights, Routing, combine, group_tokens
from .torch._experts import Gate, gate_fields, stack_weights

_FUSED_GATES = {"SiLU": "silu", "SiLUActivation": "silu", "GELUActivation": "gelu", "GELUTanh": "gelu-tanh"}


class _Gated(torch.nn.Module):
    def __init__(self, activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, rows: Tensor) -> Tensor:
        gate, up = rows.chunk(2, -1)
        return up * self.activation(gate)


class _DenseBatchExperts(Experts):
    """Llama 4 gives every expert its own copy of every token."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        inner = self.gate_up.multiply(x.reshape(self.num_experts, -1, x.shape[-1]))
        return self.down.multiply(inner if self.activation is None else self.activation(inner)).reshape(x.shape)


class _LikeExperts(torch.nn.Module):
    """The experts of a block that share their formats. Gate and up rows stay apart, as theirs may differ."""

    expert_map: Tensor

    def __init__(self, stacks: list[QuantizedWeights], members: list[int], count: int) -> None:
        super().__init__()
        self.first, self.down = torch.nn.ModuleList(stacks[:-1]), stacks[-1]
        places = [members.index(expert) if expert in members else -1 for expert in range(count)]
        self.register_buffer("expert_map", self.down.packed.new_tensor(places, dtype=torch.int32), persistent=False)
        # Rows are grouped in 16 bits, and each stack rounds them as it needs.
        self.grouping = stacks[0].spec.replace(activation="auto", x_scales="none")

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor | None, gate: Callable[[Tensor], Tensor]) -> Tensor:
        routing = Routing(ids, weights, self.expert_map)
        groups = group_tokens(x, self.grouping, routing)
        parts = [stack.multiply(groups.rows, offsets=groups.offsets) for stack in self.first]  # type: ignore[operator]
        rows = self.down.multiply(gate(torch.cat(parts, -1)), offsets=groups.offsets)
        return combine(rows, self.down.spec, routing, groups.places)


class _MixedExperts(torch.nn.Module):
    """A block whose experts no two ops can hold."""

    def __init__(self, kinds: list[_LikeExperts], count: int, gate: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.kinds, self.num_experts, self.gate = torch.nn.ModuleList(kinds), count, gate

    def forward(self, x: Tensor, ids: Tensor | None = None, weights: Tensor | None = None) -> Tensor:
        """Without ids, as Llama 4 calls it, each expert has an equal run of the rows."""
        if ids is None:
            ids = torch.arange(len(x), device=x.device)[:, None] // (len(x) // self.num_experts)
        return torch.stack([kind(x, ids, weights, self.gate) for kind in self.kinds]).sum(0)


def _is_llama4(module: torch.nn.Module) -> bool:
    return type(module).__name__ == "Llama4TextExperts"


def is_experts(module: torch.nn.Module) -> bool:
    """All but Llama 4's are called with x, ids and weights, and say how they are stored."""
    return _is_llama4(module) or (hasattr(module, "_apply_gate") and hasattr(module, "is_transposed"))


def is_transposed(module: Any) -> bool:
    """Whether it holds its stacks as [E,K,N]."""
    return _is_llama4(module) or bool(module.is_transposed)


def stack_names(module: torch.nn.Module) -> tuple[str, str]:
    return "gate_up_proj" if hasattr(module, "gate_up_proj") else "up_proj", "down_proj"


def stack_of(module: torch.nn.Module, layer: LayerInfo) -> str:
    """The name of the stack that one expert's layer is part of."""
    return stack_names(module)[layer.role == "down"]


def shape_of_stack(module: torch.nn.Module, stack: Tensor) -> tuple[int, int]:
    """Each expert's N and K."""
    _, n, k = stack.mT.shape if is_transposed(module) else stack.shape
    return n, k


def shape_of_layer(module: torch.nn.Module, layer: LayerInfo) -> tuple[int, int]:
    stack = stack_of(module, layer)
    n, k = shape_of_stack(module, getattr(module, stack))
    is_half = stack == "gate_up_proj" and not layer.role.startswith("gate_up")
    return n // 2 if is_half else n, k


def is_partly_dense(module: Any, layers: list[LayerInfo]) -> bool:
    if not is_experts(module):
        return False
    matrices = sum(2 if layer.role.startswith("gate_up") else 1 for layer in layers)
    return bool(matrices < len(module.down_proj) * (3 if hasattr(module, "gate_up_proj") else 2))


def has_odd_rows(module: Any) -> bool:
    """PyTorch's grouped product, which transformers gives dense experts to, needs rows that start on 16 bytes."""
    return is_experts(module) and any(extent % 8 for extent in module.down_proj.shape[1:])


def hollow(module: torch.nn.Module) -> None:
    """Leaves each parameter's shape, which initialisers may look at, but nothing to load or to move."""
    for name, parameter in list(module.named_parameters(recurse=False)):
        delattr(module, name)
        setattr(module, name, torch.empty_like(parameter, device="meta", requires_grad=False))


def _unfused_gate_of(module: Any) -> Callable[[Tensor], Tensor]:
    return _Gated(module.act_fn) if _is_llama4(module) else module._apply_gate if module.has_gate else module.act_fn


def _gate_of(module: Any) -> Gate:
    is_usual = _is_llama4(module) or (module.has_gate and module._apply_gate.__name__ == "_default_apply_gate")
    return (is_usual and _FUSED_GATES.get(type(module.act_fn).__name__)) or _unfused_gate_of(module)


def _kind_of(module: torch.nn.Module) -> type[Experts]:
    return _DenseBatchExperts if _is_llama4(module) else Experts


def _mixed(module: Any, checkpoint: Checkpoint, experts: list[list[str]], options: dict[str, Any]) -> _MixedExperts:
    """`experts` names each one's layers, with down last."""
    members: dict[object, list[int]] = {}
    for expert, names in enumerate(experts):
        members.setdefault(tuple(checkpoint.read(name).spec for name in names), []).append(expert)
    changes = dict(options)
    device, dtype, kinds = changes.pop("device"), changes.pop("dtype"), []
    for alike in members.values():
        columns = zip(*(experts[expert] for expert in alike), strict=True)
        stacks = [stack_weights(map(checkpoint.read, names), len(alike), device, dtype, changes) for names in columns]
        kinds.append(_LikeExperts(stacks, alike, len(experts)))
    return _MixedExperts(kinds, len(experts), _unfused_gate_of(module))


def from_checkpoint(
    module: Any,
    checkpoint: Checkpoint,
    layers: list[LayerInfo],
    options: dict[str, Any],
) -> torch.nn.Module:
    count = module.down_proj.shape[0]
    first: list[list[str]] = [[] for _ in range(count)]
    second: list[list[str]] = [[] for _ in range(count)]
    for layer in sorted(layers, key=lambda layer: layer.role != "gate"):
        if layer.expert is None or layer.expert >= count:
            raise ValueError(f"{layer.name} is none of the config's {count} experts")
        (second if layer.role == "down" else first)[layer.expert].append(layer.name)
    if not all(first) or not all(second):
        raise ValueError("some of its experts are missing")
    gate_up, down = map(checkpoint.read, first), map(checkpoint.read, second)
    try:
        return _kind_of(module).from_weights(gate_up, down, count, gate=_gate_of(module), **options)
    except UnsupportedError:
        # Only reading them tells whether they are alike. A failure for another cause comes again below.
        pass
    return _mixed(module, checkpoint, [up + down for up, down in zip(first, second, strict=True)], options)


def from_stacks(module: Any, gate_up: Scaled, down: Scaled, options: dict[str, Any]) -> Experts:
    gate = _gate_of(module)
    first = gate_up.stack(**options, **gate_fields(gate, interleaved=False))
    return _kind_of(module)(first, down.stack(**options), None if isinstance(gate, str) else gate)


def from_dense(module: Any, name: str, options: dict[str, Any]) -> Experts | None:
    """None if a width is no multiple of 8."""
    up = stack_names(module)[0]
    gate_up, down = getattr(module, up), module.down_proj
    if is_transposed(module):
        gate_up, down = gate_up.mT, down.mT
    if gate_up.shape[2] % 8 or down.shape[2] % 8:
        return None
    options = options | {"gate_up_bias": getattr(module, f"{up}_bias", None)}
    options["down_bias"] = getattr(module, "down_proj_bias", None)
    experts = _kind_of(module).from_dense(gate_up, down, name, gate=_gate_of(module), **options)
    # A gate that is the module's method keeps it alive.
    hollow(module)
    return experts
