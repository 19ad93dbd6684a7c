"""Writes small checkpoints from known codes, zeros and scales, so that the right weights need no decoder."""

import json
import random
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Matrix = Sequence[Sequence[float]]
NAME = "model.layers.0.mlp.down_proj"
CODES = {"F16": "e", "F32": "f", "I32": "I", "I64": "q", "I8": "b", "U8": "B", "F8_E4M3": "B"}
SCALES = [0.125, 0.25, 0.5, 1.5, -1]


def transposed(rows: Sequence[Sequence[Any]]) -> list[list[Any]]:
    return [list(column) for column in zip(*rows, strict=True)]


@dataclass
class Tensor:
    dtype: str
    shape: list[int]
    data: bytes

    @staticmethod
    def of(dtype: str, shape: list[int], values: Sequence[float]) -> "Tensor":
        """BF16 is cut off and not rounded, so its values must fit."""
        if dtype == "BF16":
            return Tensor(dtype, shape, b"".join(struct.pack("<f", value)[2:] for value in values))
        return Tensor(dtype, shape, struct.pack(f"<{len(values)}{CODES[dtype]}", *values))

    @staticmethod
    def matrix(dtype: str, rows: Matrix) -> "Tensor":
        return Tensor.of(dtype, [len(rows), len(rows[0])], [value for row in rows for value in row])

    def rows(self) -> list[list[float]]:
        if self.dtype == "BF16":
            values = [struct.unpack("<f", b"\0\0" + self.data[i : i + 2])[0] for i in range(0, len(self.data), 2)]
        else:
            values = [value for (value,) in struct.iter_unpack(f"<{CODES[self.dtype]}", self.data)]
        width = self.shape[1]
        return [values[i : i + width] for i in range(0, len(values), width)]


def write_raw(path: Path, header: object, data: bytes = b"") -> None:
    """The header's length is made odd, so that the data is never aligned."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> Path:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in tensors.items():
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [end, end + len(tensor.data)]}
        end += len(tensor.data)
    write_raw(path, header, b"".join(tensor.data for tensor in tensors.values()))
    return path


def read_tensor(path: Path, name: str) -> Tensor:
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    entry = json.loads(contents[8:start])[name]
    begin, end = entry["data_offsets"]
    assert start + end == len(contents), "the file should hold this tensor alone"
    return Tensor(entry["dtype"], entry["shape"], contents[start + begin : start + end])


def pack(codes: Sequence[int], bits: int = 4, word: int = 32) -> list[int]:
    """A stream, lowest bits first."""
    stream = sum(code << bits * i for i, code in enumerate(codes))
    return [stream >> at & (1 << word) - 1 for at in range(0, len(codes) * bits, word)]


def pack_awq(codes: Sequence[int]) -> list[int]:
    padded = [*codes, *[0] * (-len(codes) % 8)]
    return pack([padded[at + i] for at in range(0, len(padded), 8) for i in (0, 2, 4, 6, 1, 3, 5, 7)])


def write_model(folder: Path, config: dict[str, Any], tensors: dict[str, Tensor] | None = None) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if tensors is not None:
        write_tensors(folder / "model.safetensors", tensors)
    return folder


@dataclass
class Stored:
    """What a layer of any format has. All values are short in binary."""

    n: int = field(default=16, kw_only=True)
    k: int = field(default=256, kw_only=True)
    seed: int = field(default=0, kw_only=True)

    def weights(self) -> list[list[float]]:
        raise NotImplementedError

    def parts(self) -> dict[str, Tensor]:
        """Its tensors, by what follows its name."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        raise NotImplementedError

    def tensors(self, name: str = NAME) -> dict[str, Tensor]:
        return {f"{name}.{part}": tensor for part, tensor in self.parts().items()}

    def write(self, folder: Path, tensors: dict[str, Tensor] | None = None, **settings: object) -> Path:
        """`tensors` replaces the layer's own, and `settings` adds to its own."""
        config = {"quantization_config": self.settings() | settings}
        return write_model(folder, config, self.tensors() if tensors is None else tensors)


@dataclass
class Layer(Stored):
    """Integer codes in groups. `style` is awq, gptq, gptq_v2 or gptqmodel. `zero` is None for random zeros."""

    style: str = "gptq"
    group: int = 128
    zero: int | None = None
    scale_type: str = "F16"
    bias_type: str | None = None
    bits: int = 4
    act_order: bool = False

    def __post_init__(self) -> None:
        rng, top = random.Random(self.seed), 1 << self.bits
        span = self.k if self.group == -1 else self.group
        groups = range(0, self.k, span)
        self.g_idx = [k // span for k in range(self.k)]
        if self.act_order:
            random.Random(self.k).shuffle(self.g_idx)
        self.codes = [[rng.randrange(top) for _ in range(self.k)] for _ in range(self.n)]
        self.zeros = [[rng.randrange(top) if self.zero is None else self.zero for _ in range(self.n)] for _ in groups]
        self.scales = [[rng.choice(SCALES) for _ in range(self.n)] for _ in groups]
        self.bias = [rng.randrange(-64, 64) / 4 if self.bias_type else 0 for _ in range(self.n)]

    def weights(self) -> list[list[float]]:
        return [
            [(code - self.zeros[g][n]) * self.scales[g][n] for g, code in zip(self.g_idx, row, strict=True)]
            for n, row in enumerate(self.codes)
        ]

    def packed(self) -> tuple[Matrix, Matrix]:
        if self.style == "awq":
            return [pack_awq(row) for row in transposed(self.codes)], [pack_awq(row) for row in self.zeros]
        codes = transposed([pack(row, self.bits) for row in self.codes])
        if self.style == "gptqmodel":
            ones = pack([1] * 32, self.bits)[0]
            return codes, [[(word - ones) % 2**32 for word in pack(row, self.bits)] for row in self.zeros]
        less = self.style == "gptq"
        return codes, [pack([(zero - less) % 2**self.bits for zero in row], self.bits) for row in self.zeros]

    def parts(self) -> dict[str, Tensor]:
        codes, zeros = self.packed()
        parts = {
            "qweight": Tensor.matrix("I32", codes),
            "qzeros": Tensor.matrix("I32", zeros),
            "scales": Tensor.matrix(self.scale_type, self.scales),
        }
        if self.style != "awq":
            parts["g_idx"] = Tensor.of("I32", [self.k], self.g_idx)
        if self.bias_type:
            parts["bias"] = Tensor.of(self.bias_type, [self.n], self.bias)
        return parts

    def settings(self) -> dict[str, Any]:
        symmetric = self.zero is not None
        gptq = {"sym": symmetric, "desc_act": self.act_order}
        by_style: dict[str, dict[str, Any]] = {
            "awq": {"quant_method": "awq", "version": "gemm", "zero_point": not symmetric},
            "gptq": gptq | {"quant_method": "gptq"},
            "gptq_v2": gptq | {"quant_method": "gptq", "checkpoint_format": "gptq_v2"},
            "gptqmodel": gptq | {"method": "gptq", "format": "gptq", "meta": {"quantizer": ["gptqmodel:2"]}},
        }
        return {"bits": self.bits, "group_size": self.group, **by_style[self.style]}


def split_into_shards(folder: Path, tensors: dict[str, Tensor]) -> list[Path]:
    """Replaces model.safetensors with two shards that take the tensors in turn."""
    (folder / "model.safetensors").unlink()
    shards = [folder / f"model-0000{i}-of-00002.safetensors" for i in (1, 2)]
    for i, shard in enumerate(shards):
        write_tensors(shard, dict(list(tensors.items())[i::2]))
    weight_map = {name: shards[i % 2].name for i, name in enumerate(tensors)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return shards
