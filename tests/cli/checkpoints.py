"""Writes small checkpoints from known codes, zeros and scales, so that the right weights need no decoder."""

import json
import random
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Matrix = Sequence[Sequence[float]]
NAME = "model.layers.0.mlp.down_proj"
CODES = {"F16": "e", "F32": "f", "I32": "I"}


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


def pack(codes: Sequence[int], order: Sequence[int] = range(8)) -> list[int]:
    """Eight codes to a word, where nibble i holds code order[i]."""
    padded = [*codes, *[0] * (-len(codes) % 8)]
    return [sum(padded[at + which] << 4 * i for i, which in enumerate(order)) for at in range(0, len(padded), 8)]


@dataclass
class Layer:
    """`style` is awq, gptq, gptq_v2 or gptqmodel. `zero` is None for random zeros. All values are short in binary."""

    style: str = "gptq"
    n: int = 16
    k: int = 256
    group: int = 128
    zero: int | None = None
    scale_type: str = "F16"
    bias_type: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        rng = random.Random(self.seed)
        self.span = self.k if self.group == -1 else self.group
        groups = range(0, self.k, self.span)
        self.codes = [[rng.randrange(16) for _ in range(self.k)] for _ in range(self.n)]
        self.zeros = [[rng.randrange(16) if self.zero is None else self.zero for _ in range(self.n)] for _ in groups]
        self.scales = [[rng.choice([0.125, 0.25, 0.5, 1.5, -1]) for _ in range(self.n)] for _ in groups]
        self.bias = [rng.randrange(-64, 64) / 4 if self.bias_type else 0 for _ in range(self.n)]

    def weights(self) -> list[list[float]]:
        return [
            [(code - self.zeros[k // self.span][n]) * self.scales[k // self.span][n] for k, code in enumerate(row)]
            for n, row in enumerate(self.codes)
        ]

    def packed(self) -> tuple[Matrix, Matrix]:
        if self.style == "awq":
            order = [0, 2, 4, 6, 1, 3, 5, 7]
            return [pack(row, order) for row in zip(*self.codes, strict=True)], [pack(row, order) for row in self.zeros]
        codes = list(zip(*map(pack, self.codes), strict=True))
        if self.style == "gptqmodel":
            return codes, [[(word - 0x11111111) % 2**32 for word in pack(row)] for row in self.zeros]
        return codes, [pack([(zero - (self.style == "gptq")) % 16 for zero in row]) for row in self.zeros]

    def tensors(self, name: str = NAME) -> dict[str, Tensor]:
        codes, zeros = self.packed()
        tensors = {
            f"{name}.qweight": Tensor.matrix("I32", codes),
            f"{name}.qzeros": Tensor.matrix("I32", zeros),
            f"{name}.scales": Tensor.matrix(self.scale_type, self.scales),
        }
        if self.style != "awq":
            tensors[f"{name}.g_idx"] = Tensor.of("I32", [self.k], [k // self.span for k in range(self.k)])
        if self.bias_type:
            tensors[f"{name}.bias"] = Tensor.of(self.bias_type, [self.n], self.bias)
        return tensors

    def settings(self) -> dict[str, Any]:
        symmetric = self.zero is not None
        by_style: dict[str, dict[str, Any]] = {
            "awq": {"quant_method": "awq", "version": "gemm", "zero_point": not symmetric},
            "gptq": {"quant_method": "gptq", "sym": symmetric},
            "gptq_v2": {"quant_method": "gptq", "sym": symmetric, "checkpoint_format": "gptq_v2"},
            "gptqmodel": {"method": "gptq", "sym": symmetric, "format": "gptq", "meta": {"quantizer": ["gptqmodel:2"]}},
        }
        return {"bits": 4, "group_size": self.group, **by_style[self.style]}

    def write(self, folder: Path, tensors: dict[str, Tensor] | None = None, **settings: object) -> Path:
        """`tensors` replaces the layer's own, and `settings` adds to its own."""
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps({"quantization_config": self.settings() | settings}))
        write_tensors(folder / "model.safetensors", self.tensors() if tensors is None else tensors)
        return folder


def split_into_shards(folder: Path, tensors: dict[str, Tensor]) -> list[Path]:
    """Replaces model.safetensors with two shards that take the tensors in turn."""
    (folder / "model.safetensors").unlink()
    shards = [folder / f"model-0000{i}-of-00002.safetensors" for i in (1, 2)]
    for i, shard in enumerate(shards):
        write_tensors(shard, dict(list(tensors.items())[i::2]))
    weight_map = {name: shards[i % 2].name for i, name in enumerate(tensors)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return shards
