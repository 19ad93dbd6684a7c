"""The C headers, for ctypes. tests/python/test_binding.py holds them to the real ones."""

import ctypes
import struct
from ctypes import c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

HOME = Path(__file__).parent
AUTO = -1
NO_OVERLAP = 1

TYPES = {
    "f16": 1,
    "bf16": 2,
    "f32": 3,
    "int32": 4,
    "e8m0": 5,
    "none": 6,
    **{f"uint{bits}": 16 + bits for bits in range(1, 9)},
    **{f"int{bits}": 32 + bits for bits in range(1, 9)},
    "ternary": 41,
    "e4m3": 48,
    "e5m2": 49,
    "e2m3": 50,
    "e3m2": 51,
    "e2m1": 52,
    **{f"lut{bits}": 64 + bits for bits in (1, 2, 3, 4, 8)},
    "nf4": 80,
    "iq4_nl": 81,
}
ZEROS = {"none": 0, "constant": 1, "int": 2, "float": 3, "offset": 4}
X_SCALES = {"none": 0, "tensor": 1, "token": 2, "block": 3}
GATES = {"none": 0, "silu": 1, "gelu": 2, "gelu-tanh": 3}
BACKENDS = {"default": 0, "wgmma": 1, "mma": 2}
MISS_POLICIES = {"default": 0, "compile": 1, "refuse": 2, "background": 3}
OP_FLAGS = {"batch_invariant": 1, "f16_accumulate": 2, "act_order": 4, "gate_interleaved": 8, "pair_table": 16}
ROUTING_FLAGS = {"int64_ids": 1, "weights_on_input": 2}
LAYOUTS = {
    "plain": 0,
    "gptq": 1,
    "gptq-v2": 2,
    "columns": 2,
    "gptq-borrow": 3,
    "awq": 4,
    "rows": 5,
    "compressed-tensors": 6,
    "compressed-tensors-padded": 7,
    "bitsandbytes": 8,
    "gguf-q4_0": 66,
    "gguf-q4_1": 67,
    "gguf-q5_0": 70,
    "gguf-q5_1": 71,
    "gguf-q8_0": 72,
    "gguf-q2_k": 74,
    "gguf-q3_k": 75,
    "gguf-q4_k": 76,
    "gguf-q5_k": 77,
    "gguf-q6_k": 78,
    "gguf-iq4_nl": 84,
    "gguf-iq4_xs": 87,
    "gguf-mxfp4": 103,
}
COUNTERS = {
    "cache_hits": 0,
    "compiles": 1,
    "compile_microseconds": 2,
    "late_compiles": 3,
    "late_loads": 4,
    "stand_in_launches": 5,
    "failed_stores": 6,
}
ROLES = {
    "other": 0,
    "router": 1,
    "q_latent": 2,
    "kv_latent": 3,
    "q": 4,
    "k": 5,
    "v": 6,
    "qkv": 7,
    "o": 8,
    "gate": 9,
    "up": 10,
    "gate_up": 11,
    "gate_up_interleaved": 12,
    "down": 13,
    "head": 14,
}

# The letters are those of the struct module, with s for a string and v for nothing.
_C_TYPES: dict[str, Any] = {"i": c_int, "q": c_int64, "Q": c_uint64, "N": c_size_t, "d": c_double, "P": c_void_p}
_C_TYPES |= {"s": c_char_p, "v": None}


def number_of(what: str, name: str, names: dict[str, int]) -> int:
    if name not in names:
        raise ValueError(f"{what} is {name!r}, but must be one of {', '.join(names)}")
    return names[name]


def name_of(number: int, names: dict[str, int]) -> str:
    return next(name for name, value in names.items() if value == number)


class Struct:
    """A C struct that starts with its size. Fields are written "name:letter", and start as zero."""

    def __init__(self, name: str, fields: str) -> None:
        pairs = [field.split(":") for field in f"size:N {fields}".split()]
        self.type: Any = type(name, (ctypes.Structure,), {"_fields_": [(n, _C_TYPES[c]) for n, c in pairs]})
        self.size = ctypes.sizeof(self.type)
        # Takes every field in order, and is several times quicker than ctypes.
        self.pack = struct.Struct("".join(letter for _, letter in pairs).replace("s", "P") + "0P").pack

    def __call__(self, **fields: object) -> Any:
        return self.type(size=self.size, **fields)


context_desc = Struct(
    "qk_context_desc",
    "target:s cache_path:s readonly_cache_paths:s cache_max_bytes:q dump_path:s log:P log_user:P log_level:i on_miss:i",
)
op_desc = Struct(
    "qk_op_desc",
    """n:q k:q weight:i activation:i group_size:q zeros:i zero:i scale_type:i output:i bias_type:i backend:i flags:Q
    group_channels:q group_count:q global_scales:q x_scales:i gate:i experts:q""",
)
source = Struct(
    "qk_source",
    """layout:i codes:P scales:P zeros:P table:P super_scales:P super_zeros:P scale_table:P scale_offset:d
    global_scales:P part_rows:P g_idx:P""",
)
args = Struct(
    "qk_args",
    """m:q x:P weights:P y:P x_stride:q y_stride:q bias:P workspace:P workspace_bytes:N flags:Q x_scales:P residual:P
    residual_stride:q scalar:d""",
)
quantize_x_args = Struct("qk_quantize_x_args", "m:q x:P codes:P scales:P type:i x_stride:q codes_stride:q flags:Q")
routing = Struct("qk_routing", "tokens:q top_k:q ids:P weights:P weight_type:i flags:Q expert_map:P map_size:q")
expert_layer_args = Struct(
    "qk_expert_layer_args",
    """x:P gate_up_weights:P down_weights:P y:P workspace:P workspace_bytes:N x_stride:q y_stride:q gate_up_bias:P
    down_bias:P residual:P residual_stride:q scalar:d flags:Q x_type:i x_scales:P down_x_scale:P""",
)
group_args = Struct(
    "qk_group_args",
    """offsets:P places:P x:P rows:P workspace:P workspace_bytes:N x_stride:q rows_stride:q x_scales:P row_scales:P
    flags:Q""",
)
combine_args = Struct(
    "qk_combine_args", "rows:P places:P y:P rows_stride:q y_stride:q residual:P residual_stride:q scalar:d flags:Q"
)
model_info = Struct("qk_model_info", "format:s has_weights:i activation:i layer_count:q skipped_count:q")
layer_info = Struct(
    "qk_layer_info", "name:s format:s n:q k:q weight:i scale_type:i group_size:q stored_bytes:N role:i expert:q"
)
rank = Struct("qk_rank", "tp_rank:q tp_size:q ep_rank:q ep_size:q")
weights_info = Struct("qk_weights_info", "bias:P bias_bytes:N x_scale:d scratch_bytes:N")


class Library:
    """Functions are written "name:result:parameters", and are bound at their first use."""

    def __init__(self, file: str, functions: str) -> None:
        try:
            self._library = ctypes.CDLL(str(HOME / "lib" / file))
        except OSError as error:
            raise ImportError(f"qkiln cannot load its C library; install the package with pip: {error}") from error
        self.signatures = {name: rest for name, *rest in (function.split(":") for function in functions.split())}

    def __getattr__(self, name: str) -> Any:
        if name not in self.signatures:
            raise AttributeError(name)
        result, parameters = self.signatures[name]
        function = self._library[name]
        function.restype = _C_TYPES[result]
        function.argtypes = [_C_TYPES[letter] for letter in parameters]
        setattr(self, name, function)
        return function


core = Library(
    "libqkiln.so.0",
    """qk_last_error:s: qk_status_name:s:i qk_version:s:
    qk_context_create:i:PP qk_context_destroy:v:P qk_context_target:s:P qk_context_counter:i:PiP
    qk_op_create:i:PPP qk_op_destroy:v:P qk_op_prepare:i:Pq qk_op_desc_set_gguf:i:Pi
    qk_op_kernel_count:i:P qk_op_kernel_name:s:Pi qk_op_kernel_serves:i:Piqq qk_op_kernel_compile:i:Pi
    qk_packed_size:N:P qk_pack:i:PPPP qk_unpack:i:PPPP qk_dequantize:i:PPiPP qk_quantize:i:PPiPP
    qk_workspace_size:N:Pq qk_matmul:i:PPP qk_quantize_x:i:PPP
    qk_pack_expert:i:PqPPP qk_unpack_expert:i:PqPPP qk_dequantize_expert:i:PqPiPP
    qk_matmul_grouped:i:PPPP qk_matmul_batched:i:PPPP
    qk_expert_layer_workspace_size:N:PPqq qk_expert_layer:i:PPPPP
    qk_group_workspace_size:N:Pqq qk_group_tokens:i:PPPP qk_combine:i:PPPP""",
)
model = Library(
    "libqkiln_model.so.0",
    """qk_model_last_error:s: qk_model_open:i:sP qk_model_close:v:P qk_model_get_info:i:PP qk_model_skipped:i:PqPP
    qk_model_layer_info:i:PqP qk_model_find_layer:i:PsP qk_model_read_layer:i:PqPP qk_model_expand_skipped:i:PqPP
    qk_weights_slice:i:PqqqqP qk_weights_fuse:i:PiP qk_weights_free:v:P qk_weights_describe:i:PPPP""",
)
