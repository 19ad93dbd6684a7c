"""Into the packed layout, and out of it."""

import ctypes
import dataclasses
from collections.abc import Callable
from ctypes import byref

import torch
from torch import Tensor

from .. import _abi
from .._checkpoint import Weights
from .._context import Context, Op
from .._errors import InvalidArgumentError
from .._layouts import Form, source_forms
from .._spec import Spec
from . import _cuda, _tensors
from ._cuda import DTYPES, FLOATS, TYPE_NAMES, Device

_DEVICE_FIELDS = ("codes", "scales", "zeros", "table", "super_scales", "super_zeros", "scale_table", "global_scales")


@dataclasses.dataclass
class Source:
    """One matrix's tensors, as a checkpoint has them. qkiln.h describes them, under `qk_source` and `qk_layout`."""

    codes: Tensor
    scales: Tensor | None = None
    zeros: Tensor | None = None
    _: dataclasses.KW_ONLY
    # Or "gptq", "gptq-v2", "awq", "rows", "compressed-tensors", "bitsandbytes", "gguf-q4_k" and so on.
    layout: str = "plain"
    g_idx: Tensor | None = None
    table: Tensor | None = None
    super_scales: Tensor | None = None
    super_zeros: Tensor | None = None
    scale_table: Tensor | None = None
    scale_offset: float = 0.0
    global_scales: Tensor | None = None

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def to(self, device: torch.device | str) -> "Source":
        """g_idx stays where it is, as the host reads it."""
        moved = {name: tensor.to(device) for name, tensor in self.tensors().items() if name != "g_idx"}
        return Source(**vars(self) | moved)


def upload(weights: Weights, device: torch.device) -> tuple[Source, Tensor | None]:
    """Copies a checkpoint's layer to the GPU, and returns it with its bias."""
    fields = {}
    for name, (form, data) in weights._buffers().items():
        copy = torch.frombuffer(data, dtype=torch.uint8).to("cpu" if name == "g_idx" else device, copy=True)
        fields[name] = copy.view(DTYPES[form.type]).view(form.shape)
    bias = fields.pop("bias", None)
    return Source(layout=weights.layout, scale_offset=weights.scale_offset, **fields), bias


def _check_form(name: str, tensor: Tensor | None, form: Form, layout: str) -> None:
    """Codes may come in any container, and a tensor may be flat. Leading extents catch one that is transposed."""
    wanted = f"{DTYPES[form.type]} {list(form.shape)} for this spec in the layout {layout!r}"
    if tensor is None:
        raise ValueError(f"{name} is None, but must be {wanted}")
    if form.type in ("f16", "bf16", "f32") and tensor.dtype != DTYPES[form.type]:
        advice = "; or change the spec's scale_type" if name == "scales" else ""
        raise TypeError(f"{name} is {tensor.dtype}, but must be {wanted}{advice}")
    extents, wanted_extents = ([extent for extent in shape if extent != 1] for shape in (tensor.shape, form.shape))
    if tensor.nbytes != form.nbytes or (min(len(extents), len(wanted_extents)) > 1 and extents[0] != wanted_extents[0]):
        raise ValueError(f"{name} is {tensor.dtype} {list(tensor.shape)}, but must be {wanted}")


def plain_order(spec: Spec) -> Tensor:
    return torch.arange(spec.k, device="cpu") // (spec.k if spec.group_size == -1 else spec.group_size)


def _host_order(spec: Spec, g_idx: Tensor | None) -> Tensor | None:
    if g_idx is None:
        if spec.act_order:
            raise ValueError("g_idx is None, but the spec has act_order")
        return None
    _tensors.expect("g_idx", g_idx, g_idx.device, (torch.int32, torch.int64), (spec.k,))
    order = g_idx.cpu().clamp(-1, 2**31 - 1).int().contiguous()
    if not spec.act_order and (order != plain_order(spec)).any():
        raise ValueError("g_idx reorders K, so the spec must have act_order=True")
    return order


def _with_source(spec: Spec, source: Source, device: torch.device, call: Callable[[object], None]) -> None:
    """Makes a `qk_source`, whose pointers are good for as long as `call` runs."""
    forms, tensors = source_forms(spec, source.layout), {}
    for name in _DEVICE_FIELDS:
        tensor = getattr(source, name)
        if name in forms:
            _check_form(name, tensor, forms[name], source.layout)
            _tensors.expect_device(name, tensor, device)
            tensors[name] = tensor.detach().contiguous()
        elif tensor is not None:
            raise ValueError(f"{name} was given, but {spec.key} has none in the layout {source.layout!r}")
    order = None if source.g_idx is None else source.g_idx.contiguous()
    part_rows = (ctypes.c_int64 * len(spec.part_rows))(*spec.part_rows)
    struct = _abi.source(
        layout=_abi.LAYOUTS[source.layout],
        scale_offset=source.scale_offset,
        part_rows=ctypes.addressof(part_rows) if spec.part_rows else None,
        g_idx=None if order is None else order.data_ptr(),
        **{name: _cuda.address(tensor) for name, tensor in tensors.items()},
    )
    call(byref(struct))


def _launch_for(name: str, op: Op, device: torch.device, expert: int | None, *arguments: object) -> None:
    if bool(op.spec.experts) != (expert is not None):
        raise ValueError(f"expert is {expert}, but the spec has {op.spec.experts} experts")
    if expert is None:
        _cuda.launch(getattr(_abi.core, name), op, device, *arguments)
    else:
        _cuda.launch(getattr(_abi.core, f"{name}_expert"), op, device, expert, *arguments)


def _op_near(name: str, tensor: Tensor, spec: Spec) -> Op:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}, but must be a tensor")
    if not _cuda.is_gpu(tensor.device):
        raise ValueError(f"{name} is on {tensor.device}, but must be on a CUDA device")
    return _cuda.weights_op(spec, tensor.device)


def _empty_plain(spec: Spec, device: torch.device) -> Source:
    forms = source_forms(spec, "plain")
    tensors = {name: torch.zeros(form.shape, dtype=DTYPES[form.type], device=device) for name, form in forms.items()}
    return Source(layout="plain", scale_offset=0.0, **tensors)


def supports(spec: Spec, dtype: torch.dtype = torch.float16, device: Device = None) -> bool:
    """Whether a GPU, or a target such as "sm_80", can run the spec in a model of this type. Compiles nothing.

    `packed_size` raises an error that says why not.
    """
    if dtype not in _cuda.HALVES:
        return False
    is_target = isinstance(device, str) and device.startswith("sm_")
    context = Context(str(device), cache="") if is_target else _cuda.context(device)
    try:
        Op(context, spec, TYPE_NAMES[dtype])
    except InvalidArgumentError:
        return False
    return True


def packed_size(spec: Spec, device: Device = None) -> int:
    """Bytes of a packed layer, with all its experts."""
    return _cuda.weights_op(spec, _cuda.gpu(device)).packed_size


def pack(source: Source, spec: Spec, *, out: Tensor | None = None, expert: int | None = None) -> Tensor:
    """Reorders a matrix into bytes for `matmul`. Their layout is private and may change: never store them.

    Packing into the same `out` keeps captured graphs valid. Experts are packed one at a time, into one `out`.
    """
    if not isinstance(source, Source):
        raise TypeError(f"source is a {type(source).__name__}, but must be a qkiln.torch.Source")
    op, device = _op_near("codes", source.codes, spec), source.codes.device
    if out is None:
        out = torch.empty(op.packed_size, dtype=torch.uint8, device=device)
    _tensors.expect_packed("out", out, op, device)
    source = dataclasses.replace(source, g_idx=_host_order(spec, source.g_idx))
    _with_source(spec, source, device, lambda c: _launch_for("qk_pack", op, device, expert, c, _cuda.address(out)))
    return out


def unpack(packed: Tensor, spec: Spec, *, expert: int | None = None) -> Source:
    """What was packed, without loss, in the plain layout. g_idx and scale_offset are not given back."""
    op, device = _op_near("packed", packed, spec), packed.device
    _tensors.expect_packed("packed", packed, op, device)
    plain = _empty_plain(spec, device)
    _with_source(spec, plain, device, lambda c: _launch_for("qk_unpack", op, device, expert, _cuda.address(packed), c))
    return plain


def dequantize(packed: Tensor, spec: Spec, dtype: torch.dtype = torch.float32, *, expert: int | None = None) -> Tensor:
    """The dense [N,K] matrix."""
    op, device = _op_near("packed", packed, spec), packed.device
    _tensors.expect_packed("packed", packed, op, device)
    _cuda.expect_dtype("dtype", dtype, FLOATS)
    dense = packed.new_empty((spec.n, spec.k), dtype=dtype)
    kind = _abi.TYPES[TYPE_NAMES[dtype]]
    _launch_for("qk_dequantize", op, device, expert, _cuda.address(packed), kind, _cuda.address(dense))
    return dense


def quantize(
    dense: Tensor,
    spec: Spec,
    *,
    table: Tensor | None = None,
    scale_table: Tensor | None = None,
    scale_offset: float = 0.0,
) -> Source:
    """Rounds one [N,K] matrix to the nearest codes (docs/quantize.md). The keywords are for formats that have them."""
    op, device = _op_near("dense", dense, spec.replace(experts=0)), dense.device
    _tensors.expect("dense", dense, device, FLOATS, (spec.n, spec.k))
    dense, kind = dense.detach().contiguous(), _abi.TYPES[TYPE_NAMES[dense.dtype]]
    plain = _empty_plain(spec, device)
    plain.table, plain.scale_table, plain.scale_offset = table, scale_table, scale_offset
    round_into = _abi.core.qk_quantize
    _with_source(spec, plain, device, lambda c: _cuda.launch(round_into, op, device, _cuda.address(dense), kind, c))
    return plain
