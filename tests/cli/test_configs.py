"""The layers and ops that a config alone implies."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from checkpoints import Layer, write_model
from formats import LLAMA, Bitsandbytes, Compressed
from support import CONFIGS, ToolTest, main, needs_configs

EXPERTS = {"n_routed_experts": 4, "moe_intermediate_size": 128, "n_shared_experts": 3, "first_k_dense_replace": 1}
LATENT = {"kv_lora_rank": 64, "q_lora_rank": 96, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 64}
DEEPSEEK = LLAMA | EXPERTS | LATENT | {"model_type": "deepseek_v3", "num_hidden_layers": 3}
REFUSED = {"Kimi-K3": "headers", "c4ai-command-r7b-mlx-8bit": "MLX", "falcon-mamba-7b-instruct-4bit": "headers"}
# Billions of weights outside the embeddings and the head, from the makers' model cards.
PUBLISHED = {"Qwen2.5-7B-Instruct-AWQ": 6.53, "Qwen3-32B-FP8": 31.2, "Qwen3-30B-A3B-FP8": 29.9}
PUBLISHED |= {"Qwen3-235B-A22B-NVFP4": 234}


class Configs(ToolTest):
    def write(self, config: dict[str, Any], settings: dict[str, Any] | None = None) -> Path:
        return write_model(self.folder / "model", config | {"quantization_config": settings or Layer().settings()})

    def layers(self, model: Path) -> dict[str, tuple[int, int, int]]:
        """The count, N and K of layers whose names differ only in numbers, by what follows the block's number."""
        counts = Counter(
            (re.sub(r"\.\d+\.", ".*.", layer["name"]).split(".*.", 1)[-1], layer["n"], layer["k"])
            for layer in self.json("inspect", model)["layers"]
        )
        return {name: (count, n, k) for (name, n, k), count in counts.items()}

    def shapes(self, model: Path, *arguments: object) -> set[tuple[int, int]]:
        record = self.folder / "ops"
        record.unlink(missing_ok=True)
        self.environment["QKILN_RECORD_OPS"] = str(record)
        self.tool("warm", model, *arguments, "--arch", "sm_80", "--dry-run")
        return {(op["n"], op["k"]) for op in map(json.loads, record.read_text().splitlines())}

    def test_grouped_queries_alone_and_over_ranks(self) -> None:
        model = self.write(LLAMA)
        self.assertEqual(self.layers(model)["self_attn.k_proj"], (1, 64, 256))
        separate = {(128, 256), (64, 256), (256, 128), (384, 256), (256, 384)}
        self.assertEqual(self.shapes(model), separate | {(256, 256), (768, 256)})
        self.assertEqual(self.shapes(model, "--tp", 4), {(32, 256), (96, 256), (192, 256), (256, 32), (256, 96)})
        self.assertEqual(self.shapes(self.write(LLAMA | {"model_type": "phi3"})), separate | {(256, 256), (768, 256)})

    def test_latent_attention_and_experts(self) -> None:
        model = self.write(DEEPSEEK)
        expected = {
            "self_attn.q_a_proj": (3, 96, 256),
            "self_attn.q_b_proj": (3, 192, 96),
            "self_attn.kv_a_proj_with_mqa": (3, 80, 256),
            "self_attn.kv_b_proj": (3, 384, 64),
            "self_attn.o_proj": (3, 256, 256),
        }
        for parent, count, width in [("mlp", 1, 384), ("mlp.experts.*", 8, 128), ("mlp.shared_experts", 2, 384)]:
            expected |= {f"{parent}.{part}_proj": (count, width, 256) for part in ("gate", "up")}
            expected[f"{parent}.down_proj"] = (count, 256, width)
        self.assertEqual(self.layers(model), expected)
        common = {(96, 256), (80, 256), (176, 256), (48, 96), (96, 64), (256, 64), (192, 256), (256, 96)}
        self.assertEqual(self.shapes(model, "--tp", 4), common | {(32, 256), (64, 256), (256, 32)})
        self.assertEqual(self.shapes(model, "--tp", 4, "--ep", 4), common | {(128, 256), (256, 256), (256, 128)})
        self.refuses(["warm", model, "--ep", 3, "--arch", "sm_80"], "do not divide the 4 experts")

    def test_fused_and_ungated_families(self) -> None:
        for model_type, expected in {
            "phi3": {"self_attn.qkv_proj": (1, 256, 256), "mlp.gate_up_proj": (1, 768, 256)},
            "phi": {"mlp.fc1": (1, 384, 256), "self_attn.dense": (1, 256, 128)},
            "qwen": {"attn.c_attn": (1, 256, 256), "mlp.c_proj": (1, 256, 192)},
        }.items():
            self.assertLessEqual(expected.items(), self.layers(self.write(LLAMA | {"model_type": model_type})).items())

    def test_ignore_lists_in_a_nested_config(self) -> None:
        config = {"model_type": "llava", "text_config": LLAMA | {"tie_word_embeddings": False}}
        attention = {f"self_attn.{part}_proj" for part in "qkvo"}
        mlp = {f"mlp.{part}_proj" for part in ("gate", "up", "down")}
        for settings, expected in [
            (Compressed().settings() | {"ignore": ["re:.*_attn", "mlp.up_proj"]}, mlp | {"language_model.lm_head"}),
            (Compressed().settings() | {"ignore": ["lm_head", r"re:model\.language_model\..*mlp"]}, attention),
            (Layer("awq").settings() | {"modules_to_not_convert": ["layers.*.self_attn", "mlp.gate"]}, mlp),
            (
                Layer().settings() | {"dynamic": {"-:.*mlp": {}}, "lm_head": True},
                attention | {"language_model.lm_head"},
            ),
            (Bitsandbytes().settings(), attention | mlp),
        ]:
            with self.subTest(settings):
                self.assertEqual(set(self.layers(self.write(config, settings))), expected)

    def test_never_a_guess(self) -> None:
        changes: list[dict[str, Any]] = [
            {"model_type": "mamba"},
            {"model_type": "qwen3", "head_dim": None},
            {"intermediate_size": None},
            {"num_experts": 8},
            {"use_cla": True},
            {"text_config": LLAMA},
        ]
        for change in changes:
            with self.subTest(change):
                self.refuses(["inspect", self.write(LLAMA | change)], "config.json", "headers")

    def test_too_many_layers(self) -> None:
        self.refuses(["inspect", self.write(DEEPSEEK | {"n_routed_experts": 2**20})], "limit")

    @needs_configs
    def test_real_configs(self) -> None:
        for folder in sorted(file.parent for file in CONFIGS.glob("*/config.json")):
            with self.subTest(folder.name):
                if folder.name in REFUSED:
                    self.refuses(["inspect", folder], "config.json", REFUSED[folder.name])
                    continue
                self.assertTrue(self.shapes(folder))
                if folder.name in PUBLISHED:
                    weights = sum(count * n * k for count, n, k in self.layers(folder).values())
                    self.assertEqual(float(f"{weights / 1e9:.3g}"), PUBLISHED[folder.name])


if __name__ == "__main__":
    main()
