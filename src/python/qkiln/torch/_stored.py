"""A module that holds packed weights, and saves and loads them in a public form."""

import copy
import json
from typing import Any, TypeVar

import torch
from torch import Tensor

from .._checkpoint import Weights
from .._context import Op
from .._errors import UnsupportedError
from .._layouts import source_forms
from .._spec import Spec
from . import _cuda, _tensors, _weights
from ._cuda import Device
from ._matmul import matmul, quantize_x
from ._weights import Source

Self = TypeVar("Self", bound="QuantizedWeights")

# What decides the meaning of the saved tensors. The other fields of a spec only say how to run them.
_FORMAT_FIELDS = (
    *("n", "k", "weight", "group_size", "zeros", "scale_type", "group_channels"),
    *("part_rows", "act_order", "pair_table", "experts"),
)


def _format_of(spec: Spec) -> str:
    return json.dumps({name: getattr(spec, name) for name in _FORMAT_FIELDS})


def _kept_of(spec: Spec, g_idx: Tensor | None, scale_offset: float) -> dict[str, Tensor]:
    """What unpacking a matrix does not give back."""
    kept = {}
    if spec.act_order:
        order = _weights.plain_order(spec) if g_idx is None else g_idx
        kept["g_idx"] = order.to("cpu", torch.int32, copy=True)
    if spec.scale_type == "lut8":
        kept["scale_offset"] = torch.tensor(scale_offset, dtype=torch.float32, device="cpu")
    return kept


def _narrow_codes(codes: Tensor, bits: int) -> Tensor:
    """From a byte each to a stream for each row, lowest bits first. Eight codes fill `bits` bytes."""
    eights = codes.unflatten(-1, (-1, 8))
    words = torch.zeros(eights.shape[:-1], dtype=torch.int64, device=codes.device)
    for index in range(8):
        words |= (eights[..., index].long() & (1 << bits) - 1) << index * bits
    return words.unsqueeze(-1).view(torch.uint8)[..., :bits].flatten(-2).contiguous()


def _widen_codes(streams: Tensor, bits: int) -> Tensor:
    words = torch.nn.functional.pad(streams.unflatten(-1, (-1, bits)), (0, 8 - bits)).contiguous().view(torch.int64)
    return torch.cat([(words >> index * bits & (1 << bits) - 1).byte() for index in range(8)], -1).flatten(-2)


class QuantizedWeights(torch.nn.Module):
    """One matrix, or one for each of the spec's experts, and a bias. It starts as zeros, for `load_state_dict`.

    The module may move to any device and back. `dtype` is the activations' type that it is prepared for; a call may
    have either 16-bit type.
    """

    packed: Tensor
    bias: Tensor | None
    _typed: Tensor

    def __init__(
        self, spec: Spec, bias: bool = False, device: Device = None, dtype: torch.dtype = torch.float16
    ) -> None:
        super().__init__()
        _cuda.expect_dtype("dtype", dtype, _cuda.HALVES)
        self.spec, device = spec, _cuda.gpu(device)
        packed = torch.zeros(_weights.packed_size(spec, device), dtype=torch.uint8, device=device)
        self.register_buffer("packed", packed, persistent=False)
        self.register_buffer("_typed", packed.new_empty(0, dtype=dtype), persistent=False)
        shape = (spec.experts, spec.n) if spec.experts else (spec.n,)
        self.register_buffer("bias", packed.new_zeros(shape, dtype=dtype) if bias else None)
        # Its bits, so that a cast of the model does not round it.
        one = packed.new_ones(1, dtype=torch.float32).view(torch.int32)
        self.register_buffer("x_scale_bits", one if spec.x_scales == "tensor" else None)
        self._kept = [_kept_of(spec, None, 0) for _ in range(spec.experts or 1)]

    @property
    def dtype(self) -> torch.dtype:
        return self._typed.dtype

    @property
    def x_scale(self) -> Tensor | None:
        """For a spec whose x_scales is "tensor": the float32 scale of x, which may be written to."""
        bits = self._buffers["x_scale_bits"]
        return None if bits is None else bits.view(torch.float32)

    def extra_repr(self) -> str:
        fields = {**json.loads(self.spec.key), "weight": self.spec.weight, "bias": self.bias is not None}
        return ", ".join(f"{name}={value!r}" for name, value in fields.items())

    def multiply(self, x: Tensor, **options: Any) -> Tensor:
        """`qkiln.torch.matmul` with these weights. It first rounds 16-bit x if the spec has 8-bit activations."""
        spec, buffers = self.spec, self._buffers
        if spec.activation != "auto" and x.dtype in _cuda.HALVES:
            if "out" not in options:
                options.setdefault("out_dtype", x.dtype)
            x, options["x_scales"] = quantize_x(x, spec, self.x_scale)
        return matmul(x, buffers["packed"], spec, buffers["bias"], **options)  # type: ignore[arg-type]

    def _op(self, output: torch.dtype | None = None) -> Op:
        """The op that a call in the module's type uses."""
        return _cuda.op_in_model(self.spec.key, self.packed.device, self.dtype, output or self.dtype, self.bias)

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """The dense weights: [N,K], or [E,N,K]."""
        dense = [_weights.dequantize(self.packed, self.spec, dtype, expert=expert) for expert in self._experts()]
        return torch.stack(dense) if self.spec.experts else dense[0]

    def assign(self, source: Source, bias: Tensor | None = None, *, expert: int | None = None) -> None:
        """Packs one matrix in place, from tensors on any device. A bias is copied into the module's."""
        _weights.pack(source.to(self.packed.device), self.spec, out=self.packed, expert=expert)
        self._kept[expert or 0] = _kept_of(self.spec, source.g_idx, source.scale_offset)
        if bias is not None:
            _tensors.expect("bias", bias, bias.device, _cuda.FLOATS, (self.spec.n,))
            if self.bias is None:
                shape = (self.spec.experts, self.spec.n) if self.spec.experts else (self.spec.n,)
                self.bias = self.packed.new_zeros(shape, dtype=bias.dtype)
            (self.bias if expert is None else self.bias[expert]).copy_(bias.detach())

    def assign_weights(self, weights: Weights, *, expert: int | None = None) -> None:
        """The same from a checkpoint. With experts, the static scale of x is the largest of theirs."""
        if _format_of(weights.spec.replace(experts=self.spec.experts)) != _format_of(self.spec):
            raise UnsupportedError(f"the weights are {weights.spec.key}, but the module holds {self.spec.key}")
        self.assign(*_weights.upload(weights, self.packed.device), expert=expert)
        if (scale := self.x_scale) is not None:
            if weights.x_scale is None:
                raise ValueError('the checkpoint has no static scale for x: use x_scales="token"')
            scale.fill_(max(weights.x_scale, scale.item() if expert else 0))

    def _experts(self) -> list[int | None]:
        return [*range(self.spec.experts)] or [None]

    def _public_tensors(self) -> dict[str, Tensor]:
        packed, matrices = self.packed.to(_cuda.nearest_gpu(self.packed.device)), []
        for expert, kept in zip(self._experts(), self._kept, strict=True):
            plain = _weights.unpack(packed, self.spec, expert=expert)
            plain.codes = _narrow_codes(plain.codes, self.spec.bits)
            matrices.append({name: tensor.to(self.packed.device) for name, tensor in (plain.tensors() | kept).items()})
        tensors = matrices[0]
        if self.spec.experts:
            tensors = {name: torch.stack([matrix[name] for matrix in matrices]) for name in tensors}
        return tensors | {"format": torch.tensor([*_format_of(self.spec).encode()], dtype=torch.uint8, device="cpu")}

    def _public_names(self) -> list[str]:
        return [*source_forms(self.spec, "plain"), *self._kept[0], "format"]

    def _assign_public(self, tensors: dict[str, Tensor]) -> None:
        saved = bytes(tensors.pop("format").tolist()).decode(errors="replace")
        if saved != _format_of(self.spec):
            raise ValueError(f"the saved weights are {saved}, but the module holds {_format_of(self.spec)}")
        codes, spec = tensors["codes"], self.spec
        shape = (spec.experts,) * bool(spec.experts) + (spec.n, spec.k * spec.bits // 8)
        _tensors.expect("codes", codes, codes.device, (torch.uint8,), shape)
        home = self.packed.device
        self.packed = self.packed.to(_cuda.nearest_gpu(home))
        for expert in self._experts():
            matrix: dict[str, Any] = {name: one if expert is None else one[expert] for name, one in tensors.items()}
            matrix["codes"] = _widen_codes(matrix["codes"].to(self.packed.device), spec.bits)
            matrix["scale_offset"] = float(matrix.get("scale_offset", 0))
            self.assign(Source(**matrix), expert=expert)
        self.packed = self.packed.to(home)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: tensor for name, tensor in self._public_tensors().items()})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:  # type: ignore[override]
        _, _, missing_keys, _, errors = rest
        keys = {prefix + name: name for name in self._public_names()}
        super()._load_from_state_dict({key: state_dict[key] for key in state_dict if key not in keys}, prefix, *rest)
        if missing := [key for key in keys if key not in state_dict]:
            missing_keys.extend(missing)
            return
        try:
            self._assign_public({name: state_dict[key] for key, name in keys.items()})
        except (TypeError, ValueError, IndexError) as error:
            errors.append(f"{prefix}codes: {error}")

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state["_buffers"] = self._buffers | {"packed": self.packed.new_empty(0)}
        return state | {"public": self._public_tensors()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        public = state.pop("public")
        super().__setstate__(state)
        self.packed = self.packed.new_empty(_weights.packed_size(self.spec, _cuda.nearest_gpu(self.packed.device)))
        self._assign_public(public)

    def __deepcopy__(self: Self, memo: dict[int, Any]) -> Self:
        """A copy stays in this process, so it need not be unpacked."""
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(super().__getstate__(), memo))
        return twin
