"""Writes the fuzzers' first inputs into a folder, in the forms that tests/fuzz describes."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from checkpoints import Tensor, write_tensors
from formats import GGUF_BLOCKS, LLAMA, Fp4, every_format, gguf_file, gpt_oss, random_blocks

EXPERTS = {"num_experts": 2, "moe_intermediate_size": 64, "n_shared_experts": 1, "mlp_only_layers": [1]}
LATENT = {"kv_lora_rank": 32, "q_lora_rank": 64, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 16}
PATTERNS = [r"re:.*\.(q|k)_proj$", r"re:(?!lm)[a-m]+\.\w{2,9}\.\d*?x", "model.*.up_proj", "lm_head"]


def safetensors(scratch: Path) -> Iterator[bytes]:
    models: list[tuple[dict[str, Any], dict[str, Tensor]]] = [
        (layer.settings(), replace(layer, n=4, k=min(layer.k, 256)).tensors("layers.0.o_proj"))
        for layer in every_format()
    ]
    models.append(({"quant_method": "mxfp4"}, gpt_oss("mlp.experts.gate_up_proj", [Fp4("mxfp4", n=4, k=64)] * 2)))
    for settings, tensors in models:
        config = {"num_attention_heads": 2, "quantization_config": settings}
        yield json.dumps(config).encode() + b"\0" + write_tensors(scratch, tensors).read_bytes()


def gguf() -> Iterator[bytes]:
    for kind in GGUF_BLOCKS:
        yield gguf_file({f"blk.0.attn_{part}.weight": random_blocks(kind, 2, 256) for part in "qk"})
    stack = {"blk.0.ffn_down_exps.weight": random_blocks(2, 2, 2, 64), "output.weight": (1, [2, 2], bytes(8))}
    yield gguf_file(stack, {"general.alignment": 8, "split.count": 1})


def configs() -> Iterator[bytes]:
    shapes = [
        LLAMA,
        LLAMA | {"model_type": "phi3", "tie_word_embeddings": False},
        LLAMA | {"model_type": "qwen", "rope_theta": float("inf")},
        LLAMA | EXPERTS | {"model_type": "qwen3_moe"},
        LLAMA | EXPERTS | LATENT | {"model_type": "deepseek_v3"},
        LLAMA | EXPERTS | {"model_type": "gpt_oss"},
        {"model_type": "gemma4", "text_config": LLAMA | {"layer_types": ["full_attention"], "global_head_dim": 64}},
    ]
    lists = {"ignore": PATTERNS, "modules_to_not_convert": PATTERNS, "dynamic": {"+:.*down": {"bits": 8}, "-:x": {}}}
    for i, layer in enumerate(every_format()):
        yield json.dumps(shapes[i % len(shapes)] | {"quantization_config": layer.settings() | lists}).encode()
    for i, side in enumerate([{"bits": 4}, {"w_bit": 4}, {"quantization": {"quant_algo": "NVFP4"}}]):
        yield json.dumps(LLAMA).encode() + bytes([0, i]) + json.dumps(side).encode()


def main() -> None:
    folder = Path(sys.argv[1])
    for reader, inputs in [("safetensors", safetensors(folder / "scratch")), ("gguf", gguf()), ("config", configs())]:
        (folder / reader).mkdir(parents=True, exist_ok=True)
        for i, contents in enumerate(inputs):
            (folder / reader / f"seed-{i}").write_bytes(contents)


if __name__ == "__main__":
    main()
