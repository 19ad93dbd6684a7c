"""Expert layers in checkpoints and in the tool. The second argument is expert_checkpoint."""

import subprocess
import sys
from pathlib import Path

from checkpoints import Layer, Stored, write_model
from formats import LLAMA, Fp4, gpt_oss, tensors_of, write_gguf
from support import ToolTest, main, skip_without_a_gpu

LOADER = sys.argv.pop(2)
MIXTRAL = LLAMA | {"model_type": "mixtral", "intermediate_size": 136, "num_local_experts": 4, "num_experts_per_tok": 2}
SHAPES = {"w1": (136, 256), "w3": (136, 256), "w2": (256, 136)}
PARENT = "model.layers.0.block_sparse_moe.experts"
SMALL = ["--n", 288, "--k", 136, "--gate", "silu", "--experts", 9, "--backend", "mma"]


def flat(*layers: Stored) -> list[float]:
    return [weight for layer in layers for row in layer.weights() for weight in row]


class Experts(ToolTest):
    uses_device = True

    def load(self, model: Path, rank: int = 0, ranks: int = 1, refusal: str = "") -> list[list[float]]:
        command = [LOADER, str(model), str(rank), str(ranks)]
        result = subprocess.run(command, capture_output=True, text=True, env=self.environment, check=False)
        self.assertEqual(result.returncode, bool(refusal), result.stderr)
        self.assertIn(refusal, result.stderr)
        return [[*map(float, line.split())] for line in result.stdout.splitlines()]

    def write_mixtral(self, layers: dict[str, Stored]) -> Path:
        return write_model(
            self.folder / "model", MIXTRAL | {"quantization_config": Layer(zero=8).settings()}, tensors_of(layers)
        )

    def test_separate_experts_load_for_a_rank(self) -> None:
        layers: dict[str, Stored] = {
            f"{PARENT}.{expert}.{leaf}": Layer(zero=8, n=n, k=k, seed=3 * expert + part)
            for expert in range(4)
            for part, (leaf, (n, k)) in enumerate(SHAPES.items())
        }
        model = self.write_mixtral(layers)
        listed = {"name": PARENT, "experts": 4, "top_k": 2, "hidden": 256, "width": 136, "gate": "silu"}
        self.assertEqual(self.json("inspect", model)["expert_layers"], [listed])
        self.assertEqual(self.json("inspect", model, "--config-only")["expert_layers"], [listed])
        wanted = [
            flat(*(layers[f"{PARENT}.{expert}.{leaf}"] for leaf in leaves))
            for expert in (2, 3)
            for leaves in (["w1", "w3"], ["w2"])
        ]
        self.assertTrue(self.load(model, 1, 2) == wanted)

        layers[f"{PARENT}.3.w2"] = Layer(zero=8, n=256, k=136, act_order=True)
        self.load(self.write_mixtral(layers), 1, 2, refusal="3.w2 differs from")
        del layers[f"{PARENT}.3.w2"]
        self.assertEqual(self.json("inspect", self.write_mixtral(layers))["expert_layers"], [])

    def test_stacked_experts_load_with_their_biases(self) -> None:
        gate_up = [Fp4("mxfp4", n=128, k=96, seed=seed) for seed in range(3)]
        down = [Fp4("mxfp4", n=96, k=64, seed=seed) for seed in range(3, 6)]
        config = {"model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"}}
        wanted = [
            flat(stack[expert]) + [(expert * stack[0].n + row) % 64 for row in range(stack[0].n)]
            for expert in range(3)
            for stack in (gate_up, down)
        ]
        for names, joint, name in [
            (["mlp.experts.gate_up_proj", "mlp.experts.down_proj"], "_", "mlp.experts"),
            (["block.0.mlp.mlp1", "block.0.mlp.mlp2"], "_weight.", "block.0.mlp"),
        ]:
            tensors = gpt_oss(names[0], gate_up, joint) | gpt_oss(names[1], down, joint)
            model = write_model(self.folder / "model", config, tensors)
            listed = {"name": name, "experts": 3, "top_k": None, "hidden": 96, "width": 64, "gate": "clamped"}
            self.assertEqual(self.json("inspect", model)["expert_layers"], [listed])
            self.assertTrue(self.load(model) == wanted)

    def test_gguf_names_its_experts(self) -> None:
        tensors = {f"blk.0.ffn_{part}_exps.weight": (8, [3, 32, 32], bytes(34 * 96)) for part in ("gate", "up", "down")}
        for family, gate in [("qwen3moe", "silu"), ("gpt-oss", "clamped")]:
            keys = {f"{family}.expert_count": 3, f"{family}.expert_used_count": 2}
            listed = {"name": "blk.0", "experts": 3, "top_k": 2, "hidden": 32, "width": 32, "gate": gate}
            model = write_gguf(self.folder / "m.gguf", tensors, keys)
            self.assertEqual(self.json("inspect", model)["expert_layers"], [listed])

    def kernels(self, *arguments: object) -> set[str]:
        return {name.split()[1] for name in self.json("warm", *arguments, "--arch", "sm_90a", "--dry-run")["names"]}

    def test_warming_covers_the_layer(self) -> None:
        model = write_model(self.folder / "model", MIXTRAL | {"quantization_config": Layer(zero=8).settings()})
        gate_up = self.kernels("--n", 272, "--k", 256, "--gate", "silu", "--experts", 4)
        down = self.kernels("--n", 256, "--k", 136, "--experts", 4)
        self.assertLessEqual({"qk_group", "qk_sort_chunks", "qk_join_chunks", "qk_combine_yf16"}, down)
        self.assertLessEqual(gate_up | down, self.kernels(model))
        self.assertIn("qk_sort_chunks", self.kernels(*SMALL, "--m", 200))
        self.assertNotIn("qk_sort_chunks", self.kernels(*SMALL, "--m", 200, "--top-k", 2))

    def test_checking_tuning_and_recording(self) -> None:
        self.environment["QKILN_RECORD_OPS"] = "ops.jsonl"
        report = self.json("check", *SMALL, "--m", "0,2")
        self.assertEqual((report["cases"], report["failed"]), (14, 0))
        del self.environment["QKILN_RECORD_OPS"]
        self.assertEqual(self.kernels("--ops", "ops.jsonl"), self.kernels(*SMALL))
        rows = self.json("tune", *SMALL, "--m", 2, "--top-k", 3, "--dry-run")["rows"]
        self.assertEqual([(row["n"], row["k"], row["m"]) for row in rows], [(288, 136, 6), (136, 144, 6)])

    def test_bad_usage(self) -> None:
        self.refuses(["check", "--n", 64, "--k", 64, "--top-k", 2], "--top-k needs --experts")
        self.refuses(["check", "--n", 64, "--k", 64, "--experts", 4097], "--experts")
        self.refuses(["bench", "--suite", "moe", "--n", 64], "brings its own shapes")
        self.refuses(["bench", "--n", 24, "--k", 64, "--experts", 4], "k is 12")


if __name__ == "__main__":
    skip_without_a_gpu()
    main()
