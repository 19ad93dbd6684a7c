"""Mixtures of experts: the whole layer, and the stages that go round `matmul(..., offsets=)`."""

from ctypes import byref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _abi
from .._spec import Spec
from . import _cuda, _tensors
from ._operators import is_traced, register


class Routing(NamedTuple):
    """Each token's choices. The host never reads them. One whose id names no expert, such as -1, is skipped."""

    ids: Tensor  # [..., top_k], int32 or int64
    weights: Tensor | None = None  # the same shape; None for ones
    expert_map: Tensor | None = None  # int32: this rank's expert for each id, or -1
    weights_on_input: bool = False  # as in Llama 4


class Groups(NamedTuple):
    """The choices, sorted by expert."""

    rows: Tensor  # [tokens * top_k, K]; those from offsets[-1] on are unwritten
    offsets: Tensor  # [E + 1], for matmul
    places: Tensor  # like the ids: each choice's row, or -1; for combine
    x_scales: Tensor | None  # for matmul


def _check_routing(routing: Routing, device: torch.device, leading: torch.Size) -> None:
    ids, weights, expert_map, _ = routing
    if ids.dim() == 0 or ids.shape[:-1] != leading:
        raise ValueError(f"ids has shape {list(ids.shape)}, but must have {list(leading)} and then top_k")
    _tensors.expect("ids", ids, device, (torch.int32, torch.int64), ids.shape)
    if weights is not None:
        _tensors.expect("weights", weights, device, _cuda.FLOATS, ids.shape)
        _tensors.expect_no_gradient("weights", weights)
    if expert_map is not None:
        _tensors.expect("expert_map", expert_map, device, (torch.int32,), (expert_map.numel(),))


def _describe(ids: Tensor, weights: Tensor | None, expert_map: Tensor | None, on_input: bool) -> Any:
    """A `qk_routing`, which keeps alive the tensors that it points to."""
    tensors = [tensor if tensor is None else tensor.contiguous() for tensor in (ids, weights, expert_map)]
    flags = _abi.ROUTING_FLAGS
    routing = _abi.routing(
        tokens=ids.shape[:-1].numel(),
        top_k=ids.shape[-1],
        ids=_cuda.address(tensors[0]),
        weights=_cuda.address(tensors[1]),
        weight_type=_abi.TYPES["f32" if weights is None else _cuda.TYPE_NAMES[weights.dtype]],
        flags=(ids.dtype == torch.int64) * flags["int64_ids"] | on_input * flags["weights_on_input"],
        expert_map=_cuda.address(tensors[2]),
        map_size=0 if expert_map is None else expert_map.numel(),
    )
    routing.tensors = tensors
    return routing


def _group_tokens(
    rows: Tensor,
    offsets: Tensor,
    places: Tensor,
    row_scales: Tensor | None,
    x: Tensor,
    key: str,
    x_scales: Tensor | None,
    ids: Tensor,
    weights: Tensor | None,
    expert_map: Tensor | None,
    on_input: bool,
) -> None:
    op, routing = _cuda.op_for(key, x.device, x.dtype), _describe(ids, weights, expert_map, on_input)
    x_scales = _tensors.checked_x_scales("x_scales", x_scales, op.spec.x_scales, x)
    x, x_stride = _tensors.aligned_rows(x, op.spec.k)
    size = _abi.core.qk_group_workspace_size(op.handle, routing.tokens, routing.top_k)
    workspace = _cuda.scratch(size, x.device)
    if routing.tokens == 0:
        offsets.zero_()
    tensors = {"offsets": offsets, "places": places, "x": x, "rows": rows, "workspace": workspace}
    args = _abi.group_args(
        **{name: _cuda.address(tensor) for name, tensor in tensors.items()},
        x_scales=_cuda.address(None if row_scales is None else x_scales),
        row_scales=_cuda.address(row_scales),
        workspace_bytes=size,
        x_stride=x_stride,
        rows_stride=_abi.AUTO,
    )
    _cuda.launch(_abi.core.qk_group_tokens, op, x.device, byref(args), byref(routing))


register("group_tokens", _group_tokens, "rows", "offsets", "places", "row_scales")


def group_tokens(x: Tensor, spec: Spec, routing: Routing, x_scales: Tensor | None = None) -> Groups:
    """Copies each choice's row of x [..., K] to its expert's place. `spec` is the one that will multiply the rows."""
    _tensors.expect_width("x", x, spec.k)
    _tensors.expect_no_gradient("x", x)
    _check_routing(routing, x.device, x.shape[:-1])
    count = routing.ids.numel()
    rows = x.new_empty((count, _tensors.padded_width(spec.k, x.dtype)))
    offsets = x.new_empty(spec.experts + 1, dtype=torch.int32)
    places = x.new_empty(routing.ids.shape, dtype=torch.int32)
    row_scales = None
    if spec.x_scales in ("token", "block"):
        row_scales = x.new_empty(_tensors.x_scales_shape(spec.x_scales, spec.k, (count,)), dtype=torch.float32)
    run = torch.ops.qkiln.group_tokens.default if is_traced(x) else _group_tokens
    run(rows, offsets, places, row_scales, x, spec.key, x_scales, *routing)
    return Groups(rows[:, : spec.k], offsets, places, x_scales if row_scales is None else row_scales)


def _combine(
    out: Tensor,
    rows: Tensor,
    key: str,
    places: Tensor,
    weights: Tensor | None,
    on_input: bool,
    residual: Tensor | None,
    scalar: float,
) -> None:
    spec = _cuda.spec_of(key)
    op = _cuda.op_for(key, rows.device, _cuda.x_dtype(spec, rows.dtype), rows.dtype)
    routing = _describe(places, weights, None, on_input)
    residual, residual_stride = _tensors.checked_residual(residual, out)
    rows, rows_stride = _tensors.input_rows(rows.clone() if _tensors.shares_storage(rows, out) else rows, spec.width)
    y, y_stride = _tensors.output_rows(out, spec.width)
    args = _abi.combine_args(
        rows=_cuda.address(rows),
        places=routing.ids,
        y=_cuda.address(y),
        rows_stride=rows_stride,
        y_stride=y_stride,
        residual=_cuda.address(residual),
        residual_stride=residual_stride,
        scalar=scalar,
    )
    _cuda.launch(_abi.core.qk_combine, op, rows.device, byref(args), byref(routing))
    if y is not out:
        out.copy_(y)


register("combine", _combine, "out")


def combine(
    rows: Tensor,
    spec: Spec,
    routing: Routing,
    places: Tensor,
    *,
    out: Tensor | None = None,
    residual: Tensor | None = None,
    scalar: float = 1.0,
) -> Tensor:
    """`scalar * sum(weights * rows[places]) + residual` for each token. `spec` is the one that made the rows."""
    leading = routing.ids.shape[:-1]
    _check_routing(routing, rows.device, leading)
    _tensors.expect("rows", rows, rows.device, _cuda.FLOATS, (routing.ids.numel(), spec.width))
    _tensors.expect("places", places, rows.device, (torch.int32,), routing.ids.shape)
    _tensors.expect_no_gradient("rows", rows)
    _tensors.expect_no_gradient("residual", residual)
    shape = (*leading, spec.width)
    y = rows.new_empty(shape) if out is None else _tensors.checked_out(out, rows, shape, rows.dtype)
    run = torch.ops.qkiln.combine.default if is_traced(rows) else _combine
    run(y, rows, spec.key, places, routing.weights, routing.weights_on_input, residual, scalar)
    return y


def _expert_layer(
    out: Tensor,
    x: Tensor,
    gate_up: Tensor,
    gate_up_key: str,
    down: Tensor,
    down_key: str,
    gate_up_bias: Tensor | None,
    down_bias: Tensor | None,
    x_scale: Tensor | None,
    down_x_scale: Tensor | None,
    residual: Tensor | None,
    scalar: float,
    ids: Tensor,
    weights: Tensor | None,
    expert_map: Tensor | None,
    on_input: bool,
) -> None:
    device, routing = x.device, _describe(ids, weights, expert_map, on_input)
    first = _cuda.op_in_model(gate_up_key, device, x.dtype, x.dtype, gate_up_bias)
    second = _cuda.op_in_model(down_key, device, x.dtype, out.dtype, down_bias)
    _tensors.expect_packed("gate_up", gate_up, first, device)
    _tensors.expect_packed("down", down, second, device)
    size = _abi.core.qk_expert_layer_workspace_size(first.handle, second.handle, routing.tokens, routing.top_k)
    residual, residual_stride = _tensors.checked_residual(residual, out)
    rows, x_stride = _tensors.aligned_rows(x, first.spec.k)
    y, y_stride = _tensors.output_rows(out, second.spec.width)
    tensors = {
        "x": rows,
        "gate_up_weights": gate_up,
        "down_weights": down,
        "y": y,
        "residual": residual,
        "workspace": _cuda.scratch(size, device),
        "gate_up_bias": _tensors.checked_bias("gate_up_bias", gate_up_bias, first, device),
        "down_bias": _tensors.checked_bias("down_bias", down_bias, second, device),
        "x_scales": _tensors.checked_static_scale("x_scale", x_scale, first.spec, x),
        "down_x_scale": _tensors.checked_static_scale("down_x_scale", down_x_scale, second.spec, x),
    }
    args = _abi.expert_layer_args(
        **{name: _cuda.address(tensor) for name, tensor in tensors.items()},
        workspace_bytes=size,
        x_stride=x_stride,
        y_stride=y_stride,
        residual_stride=residual_stride,
        scalar=scalar,
        x_type=_abi.TYPES[_cuda.TYPE_NAMES[x.dtype]],
    )
    _cuda.launch(_abi.core.qk_expert_layer, first, device, second.handle, byref(args), byref(routing))
    if y is not out:
        out.copy_(y)


register("expert_layer", _expert_layer, "out")


def expert_layer(
    x: Tensor,
    routing: Routing,
    gate_up: Tensor,
    gate_up_spec: Spec,
    down: Tensor,
    down_spec: Spec,
    *,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    x_scale: Tensor | None = None,
    down_x_scale: Tensor | None = None,
    out: Tensor | None = None,
    residual: Tensor | None = None,
    scalar: float = 1.0,
) -> Tensor:
    """`scalar * sum(weights * down(gate_up(x))) + residual` over each token's choices, for 16-bit x [..., K].

    It rounds the input of a spec with 8-bit activations. The two scales are for specs whose x_scales is "tensor".
    """
    _cuda.expect_dtype("x", x.dtype, _cuda.HALVES)
    _tensors.expect_width("x", x, gate_up_spec.k)
    _check_routing(routing, x.device, x.shape[:-1])
    for name, tensor in (("x", x), ("residual", residual), ("gate_up_bias", gate_up_bias), ("down_bias", down_bias)):
        _tensors.expect_no_gradient(name, tensor)
    shape = (*x.shape[:-1], down_spec.width)
    y = x.new_empty(shape) if out is None else _tensors.checked_out(out, x, shape, None)
    run = torch.ops.qkiln.expert_layer.default if is_traced(x) else _expert_layer
    layers = gate_up, gate_up_spec.key, down, down_spec.key, gate_up_bias, down_bias, x_scale, down_x_scale
    run(y, x, *layers, residual, scalar, *routing)
    return y
