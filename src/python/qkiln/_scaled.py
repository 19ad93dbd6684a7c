"""Quantised tensors that the C library skips as no linear layer, of which the chief are stacks of experts."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._errors import UnsupportedError
from ._layouts import ceil_div
from ._spec import Spec
from .torch import QuantizedWeights, Source

# As transformers, compressed-tensors and ModelOpt name them. Despite its name, the first multiplies too.
_SCALES = ("_scale_inv", "_scale", "_weight_scale")
_X_SCALES = ("_input_scale", "_activation_scale")
_GLOBAL_SCALES = "_weight_scale_2"
_WEIGHTS = {torch.float8_e4m3fn: "e4m3", torch.float8_e5m2: "e5m2", torch.int8: "int8"}
_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


@dataclasses.dataclass
class Scaled:
    """`codes * scales`, with a scale for each block. A stack is seen as [E,N,K], however it is stored."""

    codes: Tensor
    scales: Tensor
    block: tuple[int, ...]
    global_scales: Tensor | None  # NVFP4's, for equal parts of each expert's rows; its codes are two to a byte
    x_scale: float | None
    bias: Tensor | None

    @property
    def spec(self) -> Spec:
        """Of a stack."""
        (count, n, k), (_, rows, columns) = self.codes.shape, self.block
        if self.global_scales is not None:
            parts = self.global_scales.shape[1]
            return Spec.of("nvfp4", n, 2 * k, group_size=columns, experts=count, part_rows=(n // parts,) * parts)
        sizes = {"group_size": -1 if columns >= k else columns, "group_channels": -1 if rows >= n else rows}
        return Spec(n, k, _WEIGHTS[self.codes.dtype], scale_type="f32", experts=count).replace(**sizes)

    def stack(self, device: torch.device, dtype: torch.dtype, **changes: Any) -> QuantizedWeights:
        stack = QuantizedWeights(self.spec.replace(**changes), device=device, dtype=dtype)
        for expert, codes in enumerate(self.codes):
            scales = self.scales[expert // self.block[0]]
            if self.global_scales is None:
                source = Source(codes, scales.float())
            else:
                source = Source(codes, scales, layout="rows", global_scales=self.global_scales[expert])
            stack.assign(source, None if self.bias is None else self.bias[expert], expert=expert)
        if stack.x_scale is not None:
            if self.x_scale is None:
                raise ValueError('the checkpoint has no static scale for x: use x_scales="token"')
            stack.x_scale.fill_(self.x_scale)
        return stack

    def dense(self, dtype: torch.dtype) -> Tensor:
        if self.global_scales is None:
            values = self.codes.float()
        else:
            table = torch.tensor([*_E2M1, *(-value for value in _E2M1)], device="cpu")
            values = table[torch.stack([self.codes & 15, self.codes >> 4], -1).flatten(-2).int()]
            values.unflatten(1, (self.global_scales.shape[1], -1)).mul_(self.global_scales[..., None, None])
        scales = self.scales.float()
        for dim, size in enumerate(self.block):
            if scales.shape[dim] > 1:
                scales = scales.repeat_interleave(size, dim).narrow(dim, 0, values.shape[dim])
        return values.mul_(scales).to(dtype)


class Order(NamedTuple):
    """Whether a stack is stored as [E,K,N], by each of two signs. None is for a sign that does not tell."""

    by_shape: bool | None
    by_scales: bool | None


def _codes_per_element(tensors: Mapping[str, Tensor], key: str) -> int:
    is_nvfp4 = key + _GLOBAL_SCALES in tensors and tensors[key].dtype == torch.uint8 and tensors[key].dim() == 3
    return 2 if is_nvfp4 else 1


def _scales_of(tensors: Mapping[str, Tensor], key: str) -> Tensor | None:
    return next((tensors[key + end] for end in _SCALES if key + end in tensors), None)


def order_of(tensors: Mapping[str, Tensor], key: str, n: int, k: int) -> Order:
    """Quantisers give each output channel scales of its own, but not each input channel."""
    shape, scales = tensors[key].shape[1:], _scales_of(tensors, key)
    width = k // _codes_per_element(tensors, key)
    by_shape = shape == (width, n) if n != width and shape in ((n, width), (width, n)) else None
    if scales is None or scales.dim() != 3 or len(shape) != 2:
        return Order(by_shape, None)
    by_row, by_column = scales.shape[1] == shape[0], scales.shape[2] == shape[1]
    return Order(by_shape, None if by_row == by_column else by_column)


def is_stored_transposed(own: Order, quantised: Sequence[Order], dense: Sequence[Order], default: bool) -> bool:
    """The lists have its block's stacks. A dense one counts least, as the quantiser may have transposed the other."""
    do_scales_mislead = any({order.by_shape, order.by_scales} == {True, False} for order in quantised)
    signs = [
        own.by_shape,
        None if do_scales_mislead else own.by_scales,
        *(order.by_shape for order in quantised),
        *(order.by_scales for order in quantised),
        *(order.by_shape for order in dense),
    ]
    return next((sign for sign in signs if sign is not None), default)


def _block_of(shape: Sequence[int], scales: Tensor, stated: Sequence[int]) -> tuple[int, ...]:
    """The shapes alone cannot tell the size of blocks that do not fill the last, so the config's comes first."""
    block = []
    for extent, count, size in zip(shape, scales.shape, [*[1] * len(shape), *stated][-len(shape) :], strict=True):
        if ceil_div(extent, size) != count and (not count or extent % count):
            raise ValueError(f"its scales are {[*scales.shape]}, which are no blocks of {[*shape]}")
        block.append(size if ceil_div(extent, size) == count else extent // count)
    return tuple(block)


def _global_scales_of(codes: Tensor, scales: Tensor, stored: Tensor) -> Tensor:
    count, n, _ = codes.shape
    if scales.dtype != torch.float8_e4m3fn or stored.numel() not in (1, count, 2 * count) or n % 2:
        raise ValueError(f"its scales are {scales.dtype} and its global ones {[*stored.shape]}, which is not NVFP4")
    return stored.float().reshape(min(count, stored.numel()), -1).expand(count, -1)


def _read(
    tensors: Mapping[str, Tensor], key: str, stated_block: Sequence[int], matrix: tuple[int, int, bool] | None
) -> Scaled:
    codes, ends = tensors[key], {name.removeprefix(key) for name in tensors if name.startswith((f"{key}_", f"{key}."))}
    per_byte = _codes_per_element(tensors, key)
    is_nvfp4 = per_byte == 2
    if unknown := sorted(ends - {*_SCALES, *_X_SCALES, "_bias", *[_GLOBAL_SCALES] * is_nvfp4}):
        raise ValueError(f"it comes with {key}{unknown[0]}")
    scales = _scales_of(tensors, key)
    if scales is None and codes.is_floating_point():
        # A tensor may just have been cast, unless it has a scale under a name that we do not know.
        stem = key.removesuffix("weight")
        if others := [name for name in tensors if name.startswith(stem) and "scale" in name[len(stem) :]]:
            raise ValueError(f"it comes with {others[0]}")
        scales = torch.ones(1, device="cpu")
    if scales is None or not scales.is_floating_point() or not (is_nvfp4 or codes.dtype in _WEIGHTS):
        raise ValueError("it is not FP8, int8 or NVFP4 with scales that are floats")
    if matrix is not None:
        n, k, is_transposed = matrix
        if codes.shape[1:] != ((k // per_byte, n) if is_transposed else (n, k // per_byte)):
            raise ValueError(f"it is {[*codes.shape]}, but the config makes each expert {n} by {k}")
        if is_transposed:
            codes, scales, stated_block = codes.mT, scales.mT if scales.dim() == 3 else scales, stated_block[::-1]
    scales = scales.reshape([*scales.shape, *[1] * codes.dim()][: codes.dim()])
    block = _block_of([*codes.shape[:-1], codes.shape[-1] * per_byte], scales, stated_block)
    global_scales = _global_scales_of(codes, scales, tensors[key + _GLOBAL_SCALES]) if is_nvfp4 else None
    x_scale = next((tensors[key + end].max().item() for end in _X_SCALES if end in ends), None)
    return Scaled(codes, scales, block, global_scales, x_scale, tensors.get(f"{key}_bias"))


def take(
    tensors: dict[str, Tensor], key: str, stated_block: Sequence[int], matrix: tuple[int, int, bool] | None
) -> Scaled:
    """Removes a tensor and its scales.

    `matrix` is for a stack: N, K, and whether it is stored as [E,K,N].
    """
    try:
        scaled = _read(tensors, key, stated_block, matrix)
    except (ValueError, RuntimeError) as error:
        raise UnsupportedError(
            f"the model needs {key}, but qkiln cannot decode its {tensors[key].dtype}: {error}"
        ) from error
    for end in ("", *_SCALES, *_X_SCALES, _GLOBAL_SCALES):
        tensors.pop(key + end, None)
    return scaled
