"""Layers of the formats other than GPTQ and AWQ, and small whole models."""

import json
import random
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from checkpoints import SCALES, Layer, Stored, Tensor, pack, transposed

E2M1 = [sign * value for sign in (1, -1) for value in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]


def e4m3(code: int) -> float:
    exponent, fraction = code >> 3 & 15, (code & 7) / 8
    return (-1 if code & 128 else 1) * (2.0 ** (exponent - 7) * (1 + fraction) if exponent else fraction / 64)


def random_rows(seed: int, rows: int, columns: int, choices: Sequence[float]) -> list[list[Any]]:
    rng = random.Random(seed)
    return [rng.choices(choices, k=columns) for _ in range(rows)]


def compressed_tensors(kind: str, **weights: object) -> dict[str, Any]:
    group = {"targets": ["Linear"], "weights": weights}
    return {"quant_method": "compressed-tensors", "format": kind, "ignore": ["lm_head"], "config_groups": {"0": group}}


@dataclass
class Compressed(Layer):
    """`style` is packed, padded (before version 0.18), loose (packed, with zeros as before 0.10) or int."""

    style: str = "packed"

    def stream(self, codes: list[int]) -> list[int]:
        step = 32 // self.bits if self.style == "padded" else len(codes)
        return [word for at in range(0, len(codes), step) for word in pack(codes[at : at + step], self.bits)]

    def signed(self, rows: list[list[int]]) -> Tensor:
        return Tensor.matrix("I8", [[code - 2 ** (self.bits - 1) for code in row] for row in rows])

    def parts(self) -> dict[str, Tensor]:
        parts = {"weight_scale": Tensor.matrix(self.scale_type, transposed(self.scales))}
        if self.style == "int":
            parts["weight"] = self.signed(self.codes)
        else:
            parts["weight_packed"] = Tensor.matrix("I32", [*map(self.stream, self.codes)])
            parts["weight_shape"] = Tensor.of("I64", [2], [self.n, self.k])
        if self.zero is None and self.style in ("int", "loose"):
            parts["weight_zero_point"] = self.signed(transposed(self.zeros))
        elif self.zero is None:
            parts["weight_zero_point"] = Tensor.matrix("I32", transposed([*map(self.stream, self.zeros)]))
        if self.act_order:
            parts["weight_g_idx"] = Tensor.of("I32", [self.k], self.g_idx)
        return parts

    def settings(self) -> dict[str, Any]:
        return compressed_tensors(
            "int-quantized" if self.style == "int" else "pack-quantized",
            num_bits=self.bits,
            symmetric=self.zero is not None,
            strategy="channel" if self.group == -1 else "group",
            group_size=self.group,
            actorder="group" if self.act_order else None,
        )


@dataclass
class Fp8(Stored):
    """A scale covers `rows` by `columns`, where 0 means all."""

    method: str = "fp8"
    rows: int = 0
    columns: int = 0
    scale_type: str = "BF16"

    def __post_init__(self) -> None:
        self.block = [self.rows or self.n, self.columns or self.k]
        self.codes = random_rows(self.seed, self.n, self.k, [*range(40, 72), *range(168, 200)])
        self.scales = random_rows(self.seed, -(-self.n // self.block[0]), -(-self.k // self.block[1]), SCALES)

    def weights(self) -> list[list[float]]:
        return [
            [e4m3(code) * self.scales[n // self.block[0]][k // self.block[1]] for k, code in enumerate(row)]
            for n, row in enumerate(self.codes)
        ]

    def parts(self) -> dict[str, Tensor]:
        scale = "weight_scale_inv" if self.method == "fp8" and self.columns else "weight_scale"
        return {
            "weight": Tensor.matrix("F8_E4M3", self.codes),
            scale: Tensor.matrix(self.scale_type, self.scales),
            "input_scale": Tensor.of("F32", [], [0.5]),
        }

    def settings(self) -> dict[str, Any]:
        block = self.block if self.columns else None
        if self.method != "compressed-tensors":
            return {"quant_method": self.method, "quant_algo": "FP8", "weight_block_size": block}
        strategy = "block" if block else "channel" if self.rows else "tensor"
        return compressed_tensors("float-quantized", type="float", strategy=strategy, block_structure=block)


@dataclass
class Fp4(Stored):
    """`style` is compressed-tensors' nvfp4 or mxfp4, or modelopt."""

    style: str = "nvfp4"

    def __post_init__(self) -> None:
        self.group = 32 if self.style == "mxfp4" else 16
        self.factor = 1 if self.style == "mxfp4" else 2.0 ** -(1 + self.seed % 3)
        self.codes = random_rows(self.seed, self.n, self.k, range(16))
        scales = range(124, 129) if self.style == "mxfp4" else range(48, 64)
        self.scales = random_rows(self.seed, self.n, self.k // self.group, scales)

    def weights(self) -> list[list[float]]:
        scales = [[2.0 ** (s - 127) if self.style == "mxfp4" else e4m3(s) for s in row] for row in self.scales]
        return [
            [E2M1[code] * scales[n][k // self.group] * self.factor for k, code in enumerate(row)]
            for n, row in enumerate(self.codes)
        ]

    def parts(self) -> dict[str, Tensor]:
        codes = Tensor.matrix("U8", [pack(row, 4, 8) for row in self.codes])
        if self.style == "mxfp4":
            return {"weight_packed": codes, "weight_scale": Tensor.matrix("U8", self.scales)}
        parts = {"weight_scale": Tensor.matrix("F8_E4M3", self.scales)}
        if self.style == "modelopt":
            return parts | {"weight": codes, "weight_scale_2": Tensor.of("F32", [], [self.factor])}
        return parts | {"weight_packed": codes, "weight_global_scale": Tensor.of("F32", [1], [1 / self.factor])}

    def settings(self) -> dict[str, Any]:
        if self.style == "modelopt":
            return {"quant_method": "modelopt", "quant_algo": "NVFP4"}
        return compressed_tensors(f"{self.style}-pack-quantized", type="float", num_bits=4, group_size=self.group)


def gpt_oss(name: str, experts: list[Fp4], joint: str = "_") -> dict[str, Tensor]:
    """`joint` is "_weight." for OpenAI's own names."""
    shape = [len(experts), experts[0].n, experts[0].k // 32]
    codes, scales = (b"".join(e.parts()[part].data for e in experts) for part in ("weight_packed", "weight_scale"))
    return {
        f"{name}{joint}blocks": Tensor("U8", [*shape, 16], codes),
        f"{name}{joint}scales": Tensor("U8", shape, scales),
        f"{name}_bias": Tensor.of("BF16", shape[:2], [i % 64 for i in range(shape[0] * shape[1])]),
    }


@dataclass
class Bitsandbytes(Stored):
    """`nested` is how many scales share a second-level one, or 0."""

    nested: int = 0
    storage: str = "U8"

    def __post_init__(self) -> None:
        blocks = -(-self.n * self.k // 64)
        self.table = [(code * 7 % 16 - 8) / 8 for code in range(16)]
        self.scale_table = [(code % 8) / 4 for code in range(256)]
        (self.codes,) = random_rows(self.seed, 1, self.n * self.k, range(16))
        (self.absmax,) = random_rows(self.seed, 1, blocks, range(256) if self.nested else SCALES)
        (self.supers,) = random_rows(self.seed, 1, -(-blocks // (self.nested or 1)), SCALES)
        self.offset = 0.25 * (1 + self.seed % 3)

    def weights(self) -> list[list[float]]:
        scales = self.absmax
        if self.nested:
            scales = [self.scale_table[s] * self.supers[j // self.nested] + self.offset for j, s in enumerate(scales)]
        flat = [self.table[code] * scales[i // 64] for i, code in enumerate(self.codes)]
        return [flat[at : at + self.k] for at in range(0, len(flat), self.k)]

    def parts(self) -> dict[str, Tensor]:
        state: dict[str, Any] = {"blocksize": 64, "shape": [self.n, self.k]}
        codes = bytes(high << 4 | low for high, low in zip(self.codes[::2], self.codes[1::2], strict=True))
        parts = {
            "weight": Tensor(self.storage, [len(codes) // (1 if self.storage == "U8" else 2), 1], codes),
            "weight.absmax": Tensor.of("U8" if self.nested else "F32", [len(self.absmax)], self.absmax),
            "weight.quant_map": Tensor.of("F32", [16], self.table),
        }
        if self.nested:
            state |= {"nested_blocksize": self.nested, "nested_offset": self.offset}
            parts["weight.nested_absmax"] = Tensor.of("F32", [len(self.supers)], self.supers)
            parts["weight.nested_quant_map"] = Tensor.of("F32", [256], self.scale_table)
        text = json.dumps(state).encode()
        return parts | {"weight.quant_state.bitsandbytes__nf4": Tensor("U8", [len(text)], text)}

    def settings(self) -> dict[str, Any]:
        return {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_use_double_quant": self.nested > 0}


@dataclass
class BitsandbytesInt8(Stored):
    def __post_init__(self) -> None:
        self.codes = random_rows(self.seed, self.n, self.k, range(-127, 128))
        (self.largest,) = random_rows(self.seed, 1, self.n, SCALES)

    def weights(self) -> list[list[float]]:
        ((factor,),) = Tensor.matrix("F32", [[1 / 127]]).rows()
        exact = [[code * self.largest[n] * factor for code in row] for n, row in enumerate(self.codes)]
        return Tensor.matrix("F32", exact).rows()

    def parts(self) -> dict[str, Tensor]:
        return {
            "weight": Tensor.matrix("I8", self.codes),
            "SCB": Tensor.of("F32", [self.n], self.largest),
            "weight_format": Tensor("U8", [], b"\0"),
        }

    def settings(self) -> dict[str, Any]:
        return {"quant_method": "bitsandbytes", "load_in_8bit": True}


@dataclass
class BitNet(Stored):
    linear_class: str = "bitlinear"

    def __post_init__(self) -> None:
        self.codes = random_rows(self.seed, self.n, self.k, range(3))
        self.scale = 2.0 ** (1 + self.seed % 3)

    def weights(self) -> list[list[float]]:
        factor = 1 / self.scale if self.linear_class == "bitlinear" else self.scale
        return [[(code - 1) * factor for code in row] for row in self.codes]

    def parts(self) -> dict[str, Tensor]:
        quarter = self.n // 4
        rows = [[pack(four, 2)[0] for four in transposed(self.codes[row::quarter])] for row in range(quarter)]
        return {"weight": Tensor.matrix("U8", rows), "weight_scale": Tensor.of("BF16", [1], [self.scale])}

    def settings(self) -> dict[str, Any]:
        return {"quant_method": "bitnet", "linear_class": self.linear_class}


def every_format() -> list[Stored]:
    return [
        *(Layer(style, n=21, group=64, bias_type="F16") for style in ("gptq", "gptq_v2", "gptqmodel", "awq")),
        *(Layer("gptq", n=40, group=32, bits=bits, act_order=bits != 2) for bits in (2, 3, 4, 8)),
        *(Layer("gptqmodel", bits=bits) for bits in (2, 8)),
        Layer("gptq", bits=3, group=-1, zero=4, act_order=True),
        Layer("gptqmodel", bits=3, zero=4),
        Layer("gptq", zero=8, scale_type="BF16"),
        *(Compressed(style, n=21, bits=bits, group=64) for style in ("packed", "padded") for bits in (3, 6)),
        Compressed(n=40, group=32, act_order=True, scale_type="BF16"),
        Compressed(bits=8, zero=128, group=-1),
        Compressed("loose", n=13),
        Compressed("int", bits=8, zero=128, group=-1, scale_type="BF16"),
        Compressed("int", bits=4, group=32),
        Fp8(),
        Fp8(rows=1, scale_type="F16"),
        Fp8(rows=8, columns=128, n=21, k=328),
        Fp8("modelopt", scale_type="F32"),
        *(Fp8("compressed-tensors", rows, columns) for rows, columns in [(0, 0), (1, 0), (4, 64)]),
        *(Fp4(style) for style in ("nvfp4", "mxfp4", "modelopt")),
        Bitsandbytes(storage="BF16"),
        Bitsandbytes(256, n=80),
        Bitsandbytes(256, k=96),
        Bitsandbytes(16),
        BitsandbytesInt8(),
        BitNet(),
        BitNet("autobitlinear"),
    ]


# A block's weights and bytes, by ggml's number for its type.
GGUF_BLOCKS = {2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34), 10: (256, 84), 11: (256, 110)}
GGUF_BLOCKS |= {12: (256, 144), 13: (256, 176), 14: (256, 210), 20: (32, 18), 23: (256, 136), 39: (32, 17)}
GgufTensor = tuple[int, list[int], bytes]


def random_blocks(kind: int, *shape: int) -> GgufTensor:
    """No byte has bit 6, which keeps every half finite."""
    weights, size = GGUF_BLOCKS[kind]
    count = shape[0] * shape[1] * (shape[2] if shape[2:] else 1) // weights * size
    return kind, [*shape], bytes(byte & 0xBF for byte in random.Random(kind + count).randbytes(count))


def gguf_string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def gguf_file(tensors: dict[str, GgufTensor], keys: dict[str, int] | None = None) -> bytes:
    numbers = {"llama.attention.head_count": 4, "llama.attention.head_count_kv": 2} | (keys or {})
    alignment = numbers.get("general.alignment") or 32
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(numbers) + 1)
    header += gguf_string("tokens") + struct.pack("<IIQ", 9, 8, 2) + gguf_string("a") + gguf_string("bc")
    header += b"".join(gguf_string(key) + struct.pack("<II", 4, value) for key, value in numbers.items())
    data = b""
    for name, (kind, shape, contents) in tensors.items():
        data += bytes(-len(data) % alignment)
        header += gguf_string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, len(data))
        data += contents
    return header + bytes(-len(header) % alignment) + data


def write_gguf(path: Path, tensors: dict[str, GgufTensor], keys: dict[str, int] | None = None) -> Path:
    path.write_bytes(gguf_file(tensors, keys))
    return path


LLAMA: dict[str, Any] = {"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 256, "intermediate_size": 384}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "vocab_size": 100}
LLAMA |= {"tie_word_embeddings": True}
LLAMA_SHAPES = {"self_attn.q_proj": (128, 256), "self_attn.k_proj": (64, 256), "self_attn.v_proj": (64, 256)}
LLAMA_SHAPES |= {"self_attn.o_proj": (256, 128), "mlp.gate_proj": (384, 256), "mlp.up_proj": (384, 256)}
LLAMA_SHAPES |= {"mlp.down_proj": (256, 384)}


def llama(like: Stored, dtype: str = "float16") -> tuple[dict[str, Any], dict[str, Stored]]:
    """A config, and the layers of its one block in the format of this one."""
    layers = {
        f"model.layers.0.{name}": replace(like, n=n, k=k, seed=seed)
        for seed, (name, (n, k)) in enumerate(LLAMA_SHAPES.items())
    }
    return LLAMA | {"torch_dtype": dtype, "quantization_config": like.settings()}, layers


def tensors_of(layers: dict[str, Stored]) -> dict[str, Tensor]:
    return {key: tensor for name, layer in layers.items() for key, tensor in layer.tensors(name).items()}
