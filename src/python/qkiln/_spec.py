"""A layer's shape and format: `qk_op_desc`, less the types that each call's tensors decide."""

import dataclasses
import json
from ctypes import byref
from typing import Any

from . import _abi
from ._abi import name_of, number_of
from ._errors import check

_NAMED_FORMATS: dict[str, dict[str, Any]] = {
    "mxfp4": {"weight": "e2m1", "group_size": 32, "scale_type": "e8m0"},
    "mxfp8": {"weight": "e4m3", "group_size": 32, "scale_type": "e8m0"},
    "nvfp4": {"weight": "e2m1", "group_size": 16, "scale_type": "e4m3"},
    "fp8-block": {"weight": "e4m3", "group_size": 128, "scale_type": "f32", "group_channels": 128},
}
_CHOICES = {
    "weight": {name: number for name, number in _abi.TYPES.items() if number >= _abi.TYPES["uint1"]},
    "scale_type": _abi.TYPES,
    "activation": {"auto": 0, "int8": _abi.TYPES["int8"], "e4m3": _abi.TYPES["e4m3"]},
    "x_scales": _abi.X_SCALES,
    "gate": _abi.GATES,
    "backend": _abi.BACKENDS,
}
_INTEGERS = ("n", "k", "group_size", "group_channels", "group_count", "experts")
_ZEROS = {name: number for name, number in _abi.ZEROS.items() if name != "constant"}
_BITS = {"ternary": 2, "e4m3": 8, "e5m2": 8, "e2m3": 6, "e3m2": 6, "e2m1": 4, "iq4_nl": 4}


def _check_integer(name: str, value: object, bits: int = 64) -> None:
    """ctypes would wrap a large one round."""
    if not isinstance(value, int) or value.bit_length() >= bits:
        raise ValueError(f"{name} is {value!r}, but must be an integer of up to {bits} bits")


@dataclasses.dataclass(frozen=True)
class Spec:
    """Describes `y[M,n] = x[M,k] @ w[n,k].T`, where `w = (value(code) - zero) * scale * global`.

    Types have the names of qkiln.h, in lower case and without `QK_`. docs/formats.md lists the known formats.
    """

    n: int
    k: int
    weight: str = "uint4"
    group_size: int = 128  # -1 for a whole row
    _: dataclasses.KW_ONLY
    # A constant; or "none", "int", "float" or "offset". None is half the range of unsigned codes, and else "none".
    zeros: int | str | None = None
    scale_type: str = "f16"
    group_channels: int = 1  # -1 for all
    group_count: int = -1  # for a shard of K with act-order, the groups of the whole layer
    part_rows: tuple[int, ...] = ()  # the rows that each global scale covers
    act_order: bool = False
    pair_table: bool = False
    gate: str = "none"  # or "silu", "gelu" or "gelu-tanh"
    gate_interleaved: bool = False
    activation: str = "auto"  # fp16 or bf16, as x is; or "int8" or "e4m3"
    x_scales: str = "none"  # or "tensor", "token" or "block"
    experts: int = 0
    backend: str = "default"  # or "wgmma" or "mma"
    batch_invariant: bool = False
    f16_accumulate: bool = False

    key: str = dataclasses.field(init=False, repr=False, compare=False)  # the same as text, for custom ops
    width: int = dataclasses.field(init=False, repr=False, compare=False)  # of y

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            number_of(name, getattr(self, name), choices)
        for name in _INTEGERS:
            _check_integer(name, getattr(self, name))
        settle = super().__setattr__
        if self.zeros is None:
            settle("zeros", 1 << (self.bits - 1) if self.weight.startswith("uint") else "none")
        elif isinstance(self.zeros, str):
            number_of("zeros", self.zeros, _ZEROS)
        else:
            _check_integer("zeros", self.zeros, 32)
            settle("zeros", self.zeros or "none")
        settle("part_rows", tuple(self.part_rows))
        settle("width", self.n if self.gate == "none" else self.n // 2)
        given = [
            field for field in dataclasses.fields(self) if field.init and getattr(self, field.name) != field.default
        ]
        settle("key", json.dumps({field.name: getattr(self, field.name) for field in given}))

    @classmethod
    def of(cls, name: str, /, n: int, k: int, **changes: Any) -> "Spec":
        """A format by name: a type of weight, "mxfp4", "mxfp8", "nvfp4", "fp8-block" or a GGUF type like "q4_k"."""
        blocks = [layout[5:] for layout in _abi.LAYOUTS if layout.startswith("gguf-")]
        number_of("the format", name, dict.fromkeys([*_CHOICES["weight"], *_NAMED_FORMATS, *blocks], 0))
        if name in _NAMED_FORMATS or name not in blocks:
            spec = cls(n, k, **_NAMED_FORMATS.get(name, {"weight": name}), part_rows=(n,) if name == "nvfp4" else ())
        else:
            desc = cls(n, k)._to_desc()
            check(_abi.core.qk_op_desc_set_gguf(byref(desc), _abi.LAYOUTS[f"gguf-{name}"]))
            spec = cls._from_desc(desc)
        return spec.replace(**changes)

    @classmethod
    def _from_key(cls, key: str) -> "Spec":
        return cls(**json.loads(key))

    @classmethod
    def _from_desc(cls, desc: Any, part_rows: tuple[int, ...] = ()) -> "Spec":
        """Takes what a checkpoint decides from a `qk_op_desc`."""
        zeros = name_of(desc.zeros, _abi.ZEROS)
        return cls(
            desc.n,
            desc.k,
            weight=name_of(desc.weight, _abi.TYPES),
            group_size=desc.group_size,
            zeros=desc.zero if zeros == "constant" else zeros,
            scale_type=name_of(desc.scale_type, _abi.TYPES),
            group_channels=desc.group_channels,
            group_count=desc.group_count,
            part_rows=part_rows,
            act_order=bool(desc.flags & _abi.OP_FLAGS["act_order"]),
        )

    def _to_desc(self, x_type: str = "f16", output: str | None = None, bias_type: str | None = None) -> Any:
        """The `qk_op_desc` for 16-bit activations of `x_type`, or for this spec's 8-bit ones."""
        zeros, zero = (self.zeros, 0) if isinstance(self.zeros, str) else ("constant", self.zeros)
        fields = {name: choices[getattr(self, name)] for name, choices in _CHOICES.items()}
        fields["activation"] = fields["activation"] or number_of("x_type", x_type, _abi.TYPES)
        return _abi.op_desc(
            **fields,
            **{name: getattr(self, name) for name in _INTEGERS},
            zeros=_abi.ZEROS[zeros],
            zero=zero,
            output=number_of("output", output, _abi.TYPES) if output else 0,
            bias_type=number_of("bias_type", bias_type, _abi.TYPES) if bias_type else 0,
            flags=sum(flag for name, flag in _abi.OP_FLAGS.items() if getattr(self, name)),
            global_scales=len(self.part_rows),
        )

    def replace(self, **changes: Any) -> "Spec":
        fields = [field.name for field in dataclasses.fields(self) if field.init]
        if unknown := [name for name in changes if name not in fields]:
            raise TypeError(f"{unknown[0]} is not a keyword here, nor a field of a Spec: {', '.join(fields)}")
        return dataclasses.replace(self, **changes)

    @property
    def bits(self) -> int:
        """Of a code."""
        return _BITS.get(self.weight) or int(self.weight[-1])
