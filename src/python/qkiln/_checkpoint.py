"""The quantised layers of a checkpoint, through libqkiln_model."""

import ctypes
import dataclasses
import os
from collections.abc import Sequence
from ctypes import byref
from typing import Any

from . import _abi
from ._context import release_with
from ._errors import check_model
from ._layouts import Form, source_forms
from ._spec import Spec


@dataclasses.dataclass(frozen=True, kw_only=True)
class LayerInfo:
    """What the headers say of a layer. `role` is a `qk_role`, such as "q" or "down"."""

    name: str
    format: str
    n: int
    k: int
    stored_bytes: int
    role: str
    expert: int | None


def _layer_of(info: Any) -> LayerInfo:
    role, expert = _abi.name_of(info.role, _abi.ROLES), info.expert if info.expert >= 0 else None
    sizes = {"n": info.n, "k": info.k, "stored_bytes": info.stored_bytes}
    return LayerInfo(name=os.fsdecode(info.name), format=info.format.decode(), role=role, expert=expert, **sizes)


class Weights:
    """A layer, or a slice or a fusion of layers, in host memory."""

    def __init__(self, handle: ctypes.c_void_p, checkpoint: "Checkpoint") -> None:
        self.handle, self._checkpoint = handle.value or 0, checkpoint
        release_with(self, _abi.model.qk_weights_free, self.handle, checkpoint)
        desc, self._source, self._info = Spec(1, 8)._to_desc(), _abi.source(), _abi.weights_info()
        check_model(_abi.model.qk_weights_describe(handle, byref(desc), byref(self._source), byref(self._info)))
        parts = desc.global_scales
        rows = (ctypes.c_int64 * parts).from_address(self._source.part_rows) if parts else ()
        self.spec = Spec._from_desc(desc, tuple(rows))
        self.layout = _abi.name_of(self._source.layout, _abi.LAYOUTS)
        self.scale_offset: float = self._source.scale_offset
        self.x_scale: float | None = self._info.x_scale or None
        self._bias_type = _abi.name_of(desc.bias_type, _abi.TYPES) if self._info.bias else None

    def _buffers(self) -> dict[str, tuple[Form, "ctypes.Array[ctypes.c_uint8]"]]:
        """The tensors of its `qk_source`, and "bias" if it has one. They must not be written to."""
        forms = source_forms(self.spec, self.layout)
        if self.spec.act_order:
            forms["g_idx"] = Form("int32", (self.spec.k,))
        if self._bias_type:
            forms["bias"] = Form(self._bias_type, (self.spec.n,))
        buffers = {}
        for name, form in forms.items():
            address = getattr(self._info if name == "bias" else self._source, name)
            data = (ctypes.c_uint8 * form.nbytes).from_address(address)
            vars(data)["owner"] = self
            buffers[name] = form, data
        return buffers

    def slice(self, rows: range | None = None, columns: range | None = None) -> "Weights":
        """Copies any rows, and any multiple of 8 columns. The bias goes with column 0."""
        rows = range(self.spec.n) if rows is None else rows
        columns = range(self.spec.k) if columns is None else columns
        if rows.step != 1 or columns.step != 1:
            raise ValueError(f"rows is {rows} and columns is {columns}, but their steps must be 1")
        handle = ctypes.c_void_p()
        bounds = rows.start, len(rows), columns.start, len(columns)
        check_model(_abi.model.qk_weights_slice(self.handle, *bounds, byref(handle)))
        return Weights(handle, self._checkpoint)

    def fuse(self, *others: "Weights") -> "Weights":
        """Copies its rows and then theirs."""
        parts = (ctypes.c_void_p * (1 + len(others)))(self.handle, *(other.handle for other in others))
        handle = ctypes.c_void_p()
        check_model(_abi.model.qk_weights_fuse(parts, len(parts), byref(handle)))
        return Weights(handle, self._checkpoint)


class Checkpoint:
    """Maps a checkpoint's folder, or one of its .safetensors or .gguf files, and reads only its headers."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        handle, info = ctypes.c_void_p(), _abi.model_info()
        check_model(_abi.model.qk_model_open(os.fsencode(path), byref(handle)))
        self.handle = handle.value or 0
        release_with(self, _abi.model.qk_model_close, self.handle)
        check_model(_abi.model.qk_model_get_info(handle, byref(info)))
        self.format: str = info.format.decode()
        self.has_weights = bool(info.has_weights)
        self.activation = _abi.name_of(info.activation, _abi.TYPES)
        self.layers = [self._layer(index) for index in range(info.layer_count)]
        self.skipped = dict(self._skipped(index) for index in range(info.skipped_count))
        # The skipped layers whose K or groups no op takes, and their places among the skipped.
        self._unrunnable: dict[LayerInfo, int] = {}
        for index in range(info.skipped_count):
            layer = _abi.layer_info()
            if not _abi.model.qk_model_expand_skipped(handle, index, byref(layer), None):
                self._unrunnable[_layer_of(layer)] = index

    def _layer(self, index: int) -> LayerInfo:
        info = _abi.layer_info()
        check_model(_abi.model.qk_model_layer_info(self.handle, index, byref(info)))
        return _layer_of(info)

    def _expand(self, layer: LayerInfo, address: int) -> None:
        """Decodes one of `_unrunnable` into float32 [N,K] on the host."""
        info = _abi.layer_info()
        check_model(_abi.model.qk_model_expand_skipped(self.handle, self._unrunnable[layer], byref(info), address))

    def _skipped(self, index: int) -> tuple[str, str]:
        name, reason = ctypes.c_char_p(), ctypes.c_char_p()
        check_model(_abi.model.qk_model_skipped(self.handle, index, byref(name), byref(reason)))
        return os.fsdecode(name.value or b""), os.fsdecode(reason.value or b"")

    def read(self, names: str | Sequence[str], *, tp_rank: int = 0, tp_size: int = 1) -> Weights:
        """A layer, or several fused; of each, the share that its role gives a rank (docs/checkpoints.md)."""
        if not isinstance(names, str):
            if not names:
                raise ValueError("names is empty, but must name a layer")
            first, *rest = (self.read(name, tp_rank=tp_rank, tp_size=tp_size) for name in names)
            return first.fuse(*rest) if rest else first
        index, handle = ctypes.c_int64(), ctypes.c_void_p()
        rank = _abi.rank(tp_rank=tp_rank, tp_size=tp_size, ep_size=1)
        check_model(_abi.model.qk_model_find_layer(self.handle, os.fsencode(names), byref(index)))
        check_model(_abi.model.qk_model_read_layer(self.handle, index, byref(rank), byref(handle)))
        if not handle:
            raise ValueError(f"rank {tp_rank} of {tp_size} has no share of {names}")
        return Weights(handle, self)
