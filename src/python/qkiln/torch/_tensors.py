"""Checks tensors, and gives them the rows that the kernels take."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._context import Op
from .._spec import Spec
from ._cuda import expect_dtype


def expect_device(name: str, tensor: Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but must be on {device}, with the other tensors")


def expect_no_gradient(name: str, tensor: Tensor | None) -> None:
    if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(
            f"{name} requires a gradient, but qkiln has no backward pass: use torch.inference_mode(), or detach it"
        )


def expect_width(name: str, tensor: Tensor, width: int) -> None:
    if tensor.dim() == 0 or tensor.shape[-1] != width:
        raise ValueError(f"{name} has shape {list(tensor.shape)}, but its last dimension must be {width}")


def expect(
    name: str, tensor: Tensor, device: torch.device, dtypes: tuple[torch.dtype, ...], shape: Sequence[int]
) -> None:
    expect_device(name, tensor, device)
    expect_dtype(name, tensor.dtype, dtypes)
    if tensor.shape != tuple(shape):
        raise ValueError(f"{name} has shape {list(tensor.shape)}, but must have {list(shape)}")


def expect_packed(name: str, packed: Tensor, op: Op, device: torch.device) -> None:
    expect_device(name, packed, device)
    if packed.dtype is not torch.uint8 or packed.numel() != op.packed_size or not packed.is_contiguous():
        raise ValueError(
            f"{name} is {packed.dtype} {list(packed.shape)}, but must be the {op.packed_size} contiguous bytes "
            f"that qkiln.torch.pack gives for {op.spec.key}"
        )


def checked_bias(name: str, bias: Tensor | None, op: Op, device: torch.device) -> Tensor | None:
    if bias is None:
        return None
    spec = op.spec
    expect(name, bias, device, (bias.dtype,), (spec.experts, spec.n) if spec.experts else (spec.n,))
    return bias.contiguous()


def x_scales_shape(kind: str, k: int, leading: Sequence[int]) -> tuple[int, ...]:
    return {"token": (*leading,), "block": (*leading, (k + 127) // 128)}.get(kind, (1,))


def checked_x_scales(name: str, scales: Tensor | None, kind: str, x: Tensor) -> Tensor | None:
    if kind == "none":
        if scales is not None:
            raise ValueError(f"{name} was given, but none can be used: see the spec's x_scales")
        return None
    shape = x_scales_shape(kind, x.shape[-1], x.shape[:-1])
    if scales is None:
        raise ValueError(f"{name} is None, but the spec's x_scales of {kind!r} needs float32 {list(shape)}")
    # Engines keep one scale as a scalar, and a scale for each token as a column.
    if kind != "block" and (scales.shape == (*shape, 1) or scales.numel() == 1 == torch.Size(shape).numel()):
        scales = scales.reshape(shape)
    expect(name, scales, x.device, (torch.float32,), shape)
    return scales.contiguous()


def checked_static_scale(name: str, scale: Tensor | None, spec: Spec, x: Tensor) -> Tensor | None:
    """Where x is yet to be rounded, only a scale for the whole tensor is given."""
    return checked_x_scales(name, scale, "tensor" if spec.x_scales == "tensor" else "none", x)


def row_stride(tensor: Tensor, width: int) -> int | None:
    """Elements from row to row, where its leading dimensions fold into rows that do not overlap."""
    try:
        matrix = tensor.view(-1, width)
    except RuntimeError:
        return None
    return matrix.stride(0) if matrix.stride(1) == 1 and matrix.stride(0) >= width else None


def input_rows(tensor: Tensor, width: int) -> tuple[Tensor, int]:
    """The tensor or a copy, and its row stride."""
    stride = width if tensor.is_contiguous() else row_stride(tensor, width)
    return (tensor, stride) if stride else (tensor.contiguous(), width)


def padded_width(width: int, dtype: torch.dtype) -> int:
    """Rounds a row up to 16 bytes."""
    unit = 16 // dtype.itemsize
    return (width + unit - 1) // unit * unit


def aligned_rows(tensor: Tensor, width: int) -> tuple[Tensor, int]:
    """As input_rows, with rows that start on 16 bytes."""
    stride = width if tensor.is_contiguous() else row_stride(tensor, width)
    if stride and not (tensor.data_ptr() | stride * tensor.element_size()) & 15:
        return tensor, stride
    stride = padded_width(width, tensor.dtype)
    return tensor.new_empty((*tensor.shape[:-1], stride))[..., :width].copy_(tensor), stride


def output_rows(out: Tensor, width: int) -> tuple[Tensor, int]:
    """`out`, or a stand-in that the caller must copy to it."""
    stride = width if out.is_contiguous() else row_stride(out, width)
    return (out, stride) if stride else (out.clone(memory_format=torch.contiguous_format), width)


def checked_residual(residual: Tensor | None, out: Tensor) -> tuple[Tensor | None, int]:
    if residual is None:
        return None, 0
    expect("residual", residual, out.device, (out.dtype,), out.shape)
    return input_rows(residual, out.shape[-1])


def checked_out(out: Tensor, x: Tensor, shape: Sequence[int], dtype: torch.dtype | None) -> Tensor:
    expect("out", out, x.device, (dtype or out.dtype,), shape)
    expect_no_gradient("out", out)
    return out


def shares_storage(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
