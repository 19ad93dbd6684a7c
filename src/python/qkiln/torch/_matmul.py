"""The product, and the rounding of activations to 8 bits."""

from ctypes import byref

import torch
from torch import Tensor

from .. import _abi
from .._context import Op
from .._spec import Spec
from . import _cuda, _tensors
from ._operators import is_traced, register
from ._tensors import expect_no_gradient


def _launch_experts(op: Op, device: torch.device, args: bytes, offsets: Tensor | None, counts: Tensor | None) -> None:
    if offsets is not None:
        _tensors.expect("offsets", offsets, device, (torch.int32,), (op.spec.experts + 1,))
        function, rows = _abi.core.qk_matmul_grouped, offsets.contiguous()
    elif counts is not None:
        _tensors.expect("counts", counts, device, (torch.int32,), (op.spec.experts,))
        function, rows = _abi.core.qk_matmul_batched, counts.contiguous()
    else:
        function, rows = _abi.core.qk_matmul_batched, None
    _cuda.launch(function, op, device, args, _cuda.address(rows))


def _matmul(
    out: Tensor,
    x: Tensor,
    packed: Tensor,
    key: str,
    bias: Tensor | None,
    x_scales: Tensor | None,
    residual: Tensor | None,
    scalar: float,
    overlap: bool,
    offsets: Tensor | None,
    counts: Tensor | None,
    out_is_new: bool,
) -> None:
    """The eager path too, so an argument that is absent costs no call."""
    device, address = x.device, _cuda.address
    op = _cuda.op_for(key, device, x.dtype, out.dtype, None if bias is None else bias.dtype)
    spec, m = op.spec, x.numel() // op.spec.k
    _tensors.expect_packed("packed", packed, op, device)
    bias_at = scales_at = residual_at = residual_stride = workspace_at = workspace_bytes = 0
    if bias is not None:
        bias_at = address(bias := _tensors.checked_bias("bias", bias, op, device))
    if x_scales is not None or spec.x_scales != "none":
        scales_at = address(x_scales := _tensors.checked_x_scales("x_scales", x_scales, spec.x_scales, x))
    if residual is not None:
        residual, residual_stride = _tensors.checked_residual(residual, out)
        residual_at = address(residual)
    if op.uses_workspace:
        workspace_bytes = op.workspace_size(m)
        workspace = _cuda.scratch(workspace_bytes, device)
        workspace_at = address(workspace)
    x, x_stride = _tensors.aligned_rows(x if out_is_new or not _tensors.shares_storage(x, out) else x.clone(), spec.k)
    y, y_stride = _tensors.output_rows(out, spec.width)
    args = _abi.args.pack(
        _abi.args.size, m, address(x), address(packed), address(y), x_stride, y_stride, bias_at, workspace_at,
        workspace_bytes, 0 if overlap else _abi.NO_OVERLAP, scales_at, residual_at, residual_stride, scalar,
    )  # fmt: skip
    if spec.experts:
        _launch_experts(op, device, args, offsets, counts)
    else:
        _cuda.launch(_abi.core.qk_matmul, op, device, args)
    if y is not out:
        out.copy_(y)


register("matmul", _matmul, "out")


def _check_expert_rows(x: Tensor, spec: Spec, offsets: Tensor | None, counts: Tensor | None) -> None:
    if not spec.experts:
        raise ValueError("offsets and counts need a spec with experts")
    if offsets is not None and counts is not None:
        raise ValueError("give offsets or counts, but not both")
    if offsets is None and (x.dim() != 3 or x.shape[0] != spec.experts):
        raise ValueError(f"x has shape {list(x.shape)}, but without offsets must have [{spec.experts}, rows, {spec.k}]")


def matmul(
    x: Tensor,
    packed: Tensor,
    spec: Spec,
    bias: Tensor | None = None,
    *,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    x_scales: Tensor | None = None,
    residual: Tensor | None = None,
    scalar: float = 1.0,
    overlap: bool = True,
    offsets: Tensor | None = None,
    counts: Tensor | None = None,
) -> Tensor:
    """`gate(scalar * x @ w.T + bias) + residual` for x [..., K], on the current stream of x's GPU.

    The result has `out_dtype`, else `out`'s type, else x's, or float16 for 8-bit x. `residual` may be `out`. Pass
    `overlap=False` if a kernel of yours has just written `packed`.

    With experts, expert e has the rows from `offsets[e]` up to `offsets[e + 1]`. Or x is [E, rows, K], and it has the
    first `counts[e]` of its own, or all. Rows of the result that no expert has are left unwritten.
    """
    if not isinstance(x, Tensor) or not isinstance(packed, Tensor) or not isinstance(spec, Spec):
        given = ", ".join(type(argument).__name__ for argument in (x, packed, spec))
        raise TypeError(f"x, packed and spec must be two tensors and a qkiln.Spec, but are {given}")
    shape = [*x.shape]
    if not shape or shape[-1] != spec.k:
        _tensors.expect_width("x", x, spec.k)
    shape[-1] = spec.width
    if torch.is_grad_enabled():
        for name, tensor in (("x", x), ("bias", bias), ("residual", residual), ("x_scales", x_scales)):
            if tensor is not None:
                expect_no_gradient(name, tensor)
    if spec.experts or offsets is not None or counts is not None:
        _check_expert_rows(x, spec, offsets, counts)
    if out is not None:
        y = _tensors.checked_out(out, x, shape, out_dtype)
    elif out_dtype is None and spec.activation == "auto":
        y = x.new_empty(*shape)
    else:
        y = x.new_empty(shape, dtype=out_dtype or torch.float16)
    run = torch.ops.qkiln.matmul.default if is_traced(x) else _matmul
    run(y, x, packed, spec.key, bias, x_scales, residual, scalar, overlap, offsets, counts, out is None)
    return y


def _quantize_x(codes: Tensor, written: Tensor | None, x: Tensor, key: str, given: Tensor | None) -> None:
    op = _cuda.op_for(key, x.device, codes.dtype)
    given = _tensors.checked_static_scale("x_scale", given, op.spec, x)
    rows, stride = _tensors.aligned_rows(x, op.spec.k)
    args = _abi.quantize_x_args(
        m=x.numel() // op.spec.k,
        x=_cuda.address(rows),
        codes=_cuda.address(codes),
        scales=_cuda.address(given if written is None else written),
        type=_abi.TYPES[_cuda.TYPE_NAMES[x.dtype]],
        x_stride=stride,
        codes_stride=_abi.AUTO,
    )
    _cuda.launch(_abi.core.qk_quantize_x, op, x.device, byref(args))


register("quantize_x", _quantize_x, "codes", "written")


def quantize_x(x: Tensor, spec: Spec, x_scale: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
    """Rounds 16-bit x for a spec with 8-bit activations, and returns `matmul`'s x and x_scales.

    `x_scale` is for a spec whose x_scales is "tensor", which is given and not computed.
    """
    if spec.activation == "auto":
        raise ValueError('the spec\'s activation is "auto", but must be "int8" or "e4m3"')
    _cuda.expect_dtype("x", x.dtype, _cuda.HALVES)
    _tensors.expect_width("x", x, spec.k)
    expect_no_gradient("x", x)
    dtype = _cuda.DTYPES[spec.activation]
    codes = x.new_empty((*x.shape[:-1], _tensors.padded_width(spec.k, dtype)), dtype=dtype)
    written = None
    if spec.x_scales in ("token", "block"):
        written = x.new_empty(_tensors.x_scales_shape(spec.x_scales, spec.k, x.shape[:-1]), dtype=torch.float32)
    (torch.ops.qkiln.quantize_x.default if is_traced(x) else _quantize_x)(codes, written, x, spec.key, x_scale)
    return codes[..., : spec.k], x_scale if written is None else written
