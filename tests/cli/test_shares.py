"""Slices and fusions have the weights of the layers that they come from. The second argument is model_slices."""

import subprocess
import sys
from pathlib import Path

from checkpoints import Layer, Stored, write_model
from formats import (
    GGUF_BLOCKS,
    LLAMA,
    Bitsandbytes,
    Fp4,
    Fp8,
    every_format,
    llama,
    random_blocks,
    tensors_of,
    write_gguf,
)
from support import VECTOR_FOLDERS, ToolTest, main

SLICES = sys.argv.pop(2)
BLOCK = "model.layers.0."


def share(rows: list[list[float]], part: int, parts: int) -> list[list[float]]:
    return rows[len(rows) * part // parts : len(rows) * (part + 1) // parts]


def columns(rows: list[list[float]], part: int, parts: int) -> list[list[float]]:
    return [row[len(row) * part // parts : len(row) * (part + 1) // parts] for row in rows]


class Shares(ToolTest):
    def write(self, config: dict[str, object], layers: dict[str, Stored]) -> Path:
        settings = next(iter(layers.values())).settings()
        return write_model(self.folder / "model", {"quantization_config": settings} | config, tensors_of(layers))

    def test_random_slices_and_fusions_of_every_format(self) -> None:
        models = [layer.write(self.folder / str(i)) for i, layer in enumerate(every_format())]
        for kind in GGUF_BLOCKS:
            models.append(write_gguf(self.folder / f"{kind}.gguf", {"a.weight": random_blocks(kind, 5, 768)}))
        result = subprocess.run([SLICES, *models, *VECTOR_FOLDERS], capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def test_ranks_that_outnumber_key_value_heads(self) -> None:
        for like in [
            Layer("awq"),
            Layer(act_order=True, bits=3),
            Fp8(),
            Fp8("fp8", 128, 128),
            Fp4(),
            Bitsandbytes(256),
        ]:
            config, layers = llama(like)
            model = self.write(config, layers)
            q, k, v, o, gate, up, down = (layer.weights() for layer in layers.values())
            for rank in (1, 2):
                with self.subTest(like, rank=rank):
                    for name, expected in {
                        "self_attn.k_proj": share(q, rank, 4) + share(k, rank // 2, 2) + share(v, rank // 2, 2),
                        "self_attn.o_proj": columns(o, rank, 4),
                        "mlp.up_proj": share(gate, rank, 4) + share(up, rank, 4),
                        "mlp.down_proj": columns(down, rank, 4),
                    }.items():
                        self.check(model, expected, "--layer", BLOCK + name, "--fuse", "--tp", 4, "--rank", rank)

    def test_layers_that_are_stored_fused(self) -> None:
        qkv, gate_up, head = Layer(n=256), Layer(n=768, seed=1), Layer(n=100, seed=2)
        layers: dict[str, Stored] = {BLOCK + "self_attn.qkv_proj": qkv, BLOCK + "mlp.gate_up_proj": gate_up}
        layers["lm_head"] = head
        model = self.write(LLAMA | {"model_type": "phi3"}, layers)
        a, b = qkv.weights(), gate_up.weights()
        shares = [a[96:128] + a[160:192] + a[224:], b[288:384] + b[672:], head.weights()[96:]]
        for name, expected in zip(layers, shares, strict=True):
            self.check(model, expected, "--layer", name, "--tp", 4, "--rank", 3)

    def test_gguf_layers_with_the_gate_in_ffn_up(self) -> None:
        tensors = {"blk.0.ffn_up.weight": random_blocks(2, 128, 32), "blk.0.ffn_down.weight": random_blocks(2, 32, 64)}
        model, layer = write_gguf(self.folder / "m.gguf", tensors), "--layer=blk.0.ffn_up"
        whole = self.dequant(model, layer)
        self.check(model, whole[32:64] + whole[96:], layer, "--tp", 2, "--rank", 1)

    def test_29568_columns_over_8_ranks(self) -> None:
        layer = Layer("awq", n=2, k=29568)
        model = layer.write(self.folder / "model")
        for rank in range(8):
            self.check(model, columns(layer.weights(), rank, 8), "--tp", 8, "--rank", rank)

    def test_layers_that_cannot_be_fused(self) -> None:
        reordered = Layer(act_order=True)
        reordered.g_idx.reverse()
        for gate, phrase in [(reordered, "g_idx"), (Layer(), "g_idx"), (Layer(scale_type="BF16"), "scales")]:
            model = self.write({}, {"gate_proj": gate, "up_proj": Layer(act_order=True)})
            self.refuses(["dequant", model, "--layer", "up_proj", "--fuse", "-o", "w"], "cannot be fused", phrase)


if __name__ == "__main__":
    main()
