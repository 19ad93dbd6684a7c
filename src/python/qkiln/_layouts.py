"""The tensors that each `qk_layout` takes. The C library gets bare pointers, so their sizes are checked here."""

from typing import NamedTuple

from . import _abi
from ._spec import Spec

# Weights and bytes in a block.
_GGUF_BLOCKS = {
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "iq4_nl": (32, 18),
    "iq4_xs": (256, 136),
    "mxfp4": (32, 17),
}
_BY_COLUMNS = ("gptq", "gptq-v2", "columns", "gptq-borrow", "awq")
_BYTES = {"f16": 2, "bf16": 2, "f32": 4, "int32": 4}


class Form(NamedTuple):
    """`type` is "f16", "bf16", "f32", "int32" or "uint8", which stands for any byte."""

    type: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        size = _BYTES.get(self.type, 1)
        for extent in self.shape:
            size *= extent
        return size


def ceil_div(count: int, unit: int) -> int:
    return -(-count // unit)


def _streams(layout: str, count: int, length: int, bits: int, as_columns: bool) -> Form:
    if layout == "plain":
        kind, length = "uint8", length
    elif layout in ("rows", "bitsandbytes"):
        kind, length = "uint8", ceil_div(length * bits, 8)
    elif layout == "compressed-tensors-padded":
        kind, length = "int32", ceil_div(length, 32 // bits)
    else:
        kind, length = "int32", ceil_div(length * bits, 32)
    return Form(kind, (length, count) if as_columns else (count, length))


def _scale_forms(spec: Spec, layout: str) -> dict[str, Form]:
    unscaled = spec.scale_type == "none"
    rows = 1 if unscaled or spec.group_channels == -1 else ceil_div(spec.n, spec.group_channels)
    groups = 1 if unscaled or spec.group_size == -1 else max(spec.group_count, ceil_div(spec.k, spec.group_size))
    kind = spec.scale_type if spec.scale_type in _BYTES else "uint8"
    forms = {} if unscaled else {"scales": Form(kind, (groups, rows) if layout in _BY_COLUMNS else (rows, groups))}
    if spec.zeros == "int":
        forms["zeros"] = _streams(layout, groups, rows, spec.bits, layout not in (*_BY_COLUMNS, "rows"))
    elif spec.zeros in ("float", "offset"):
        forms["zeros"] = forms["scales"]
    if "int" in spec.scale_type:
        forms["super_scales"] = Form("f16", (spec.n, ceil_div(spec.k, 256)))
        if spec.zeros == "offset":
            forms["super_zeros"] = forms["super_scales"]
    elif spec.scale_type == "lut8":
        forms["super_scales"] = Form("f32", (ceil_div(spec.n * groups, 256),))
        forms["scale_table"] = Form("f32", (256,))
    return forms


def source_forms(spec: Spec, layout: str) -> dict[str, Form]:
    """The device tensors of one matrix's `qk_source`, by field."""
    _abi.number_of("layout", layout, _abi.LAYOUTS)
    forms = {"global_scales": Form("f32", (len(spec.part_rows),))} if spec.part_rows else {}
    if layout.startswith("gguf-"):
        weights, size = _GGUF_BLOCKS[layout[5:]]
        return {"codes": Form("uint8", (spec.n, spec.k // weights * size)), **forms}
    if spec.weight.startswith("lut"):
        codes = 1 << spec.bits
        forms["table"] = Form("f32", (codes, codes, 2) if spec.pair_table else (codes,))
    if layout == "awq":
        forms["codes"] = _streams(layout, spec.k, spec.n, spec.bits, as_columns=False)
    else:
        forms["codes"] = _streams(layout, spec.n, spec.k, spec.bits, as_columns=layout in _BY_COLUMNS)
    return forms | _scale_forms(spec, layout)
