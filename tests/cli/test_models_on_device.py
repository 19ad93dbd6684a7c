"""Real layers, and warmed models, on a device. The second argument is model_sweep."""

import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from checkpoints import Layer, Stored, Tensor, read_tensor, transposed, write_model, write_tensors
from formats import LLAMA, Bitsandbytes, Compressed, Fp8, llama, tensors_of
from support import CONFIGS, VECTOR_FOLDERS, ToolTest, main, needs_vectors, skip_without_a_gpu

SWEEP = sys.argv.pop(2)
SIMULATED = "QKILN_SIM_ARCH" in os.environ


def one_hot(columns: list[int], k: int) -> Tensor:
    """Such rows read single weights, which a long sum could hide."""
    return Tensor.matrix("F16", [[float(at == column) for at in range(k)] for column in columns])


class OnDevice(ToolTest):
    uses_device = True

    def check_run(self, scratch: str, model: Path, weights: list[list[float]], *arguments: object) -> int:
        """Returns how many kernels were compiled. A real GPU is quick enough to read every weight."""
        by_column = transposed(weights)
        columns = [*range(len(by_column))]
        if SIMULATED:
            columns = random.Random(scratch).sample(columns, 8)
        x, y = write_tensors(self.folder / f"{scratch}.x", {"x": one_hot(columns, len(by_column))}), f"{scratch}.y"
        report = self.json("run", model, "--input", x, "-o", y, *arguments)
        for column, outputs in zip(columns, read_tensor(self.folder / y, "y").rows(), strict=True):
            for row, got, weight in zip(weights, outputs, by_column[column], strict=True):
                # A table's entry, the scale and the product each round to fp16. With an offset, the scale's and the
                # offset's roundings are relative to the largest weights of the group, and not to this one.
                size = abs(weight)
                if any(name in scratch for name in ("_1", "q2_k", "q4_k", "q5_k")):
                    size = 2 * max(map(abs, row[column // 16 * 16 :][:16] + row[column // 32 * 32 :][:32]))
                if not abs(got - weight) <= 3 * 2**-11 * size + 2**-24 * 128:
                    self.fail(f"{scratch}: column {column} gave {got} for {weight}")
        compiled: int = report["compiled"]
        return compiled

    def warm_with_no_driver(self, model: Path, *arguments: object) -> None:
        """Afterwards there is no compiler."""
        arch = self.json("doctor")["gpus"][0]["arch"]
        self.environment["QKILN_CACHE"] = str(self.folder / "warmed.db")
        with_driver = dict(self.environment)
        self.environment["QKILN_CUDA_LIB"] = str(self.folder / "no-driver.so")
        self.tool("warm", model, "--arch", arch, *arguments)
        self.environment = with_driver
        self.hide_compiler()

    @needs_vectors
    def test_real_layers(self) -> None:
        def check_vector(folder: Path) -> int:
            weights = read_tensor(folder / "expected.safetensors", "weight").rows()
            return self.check_run(folder.name, folder, weights, "--out", "f32")

        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            runs = {folder.name: pool.submit(check_vector, folder) for folder in VECTOR_FOLDERS}
        for name, run in runs.items():
            with self.subTest(name):
                run.result()

    def test_a_warmed_config_serves_the_shares_of_its_weights(self) -> None:
        formats: list[Stored] = [Layer(act_order=True, zero=8), Compressed(), Fp8("fp8", 128, 128), Bitsandbytes(256)]
        environment = self.environment
        for like in formats[:1] if SIMULATED else formats:
            config, layers = llama(like)
            model = write_model(self.folder / type(like).__name__, config)
            self.environment = dict(environment)
            self.warm_with_no_driver(model, "--tp", 2, "--m", 8 if SIMULATED else "64..256")
            write_model(model, config, tensors_of(layers))
            q, k, v, o, _, _, down = (layer.weights() for layer in layers.values())
            for name, expected in {
                "self_attn.q_proj": q[64:] + k[32:] + v[32:],
                "self_attn.o_proj": [row[64:] for row in o],
                "mlp.down_proj": [row[192:] for row in down],
            }.items():
                with self.subTest(like, layer=name):
                    share = ["--layer", f"model.layers.0.{name}", "--fuse", "--tp", 2, "--rank", 1]
                    self.assertEqual(self.check_run("share", model, expected, *share), 0)

    def test_a_warmed_model_runs_every_m_with_no_compiler(self) -> None:
        model, most = CONFIGS / "Qwen2.5-7B-Instruct-AWQ", 2 if SIMULATED else 8192
        if SIMULATED or not model.is_dir():
            config = LLAMA | {"torch_dtype": "float16", "quantization_config": Layer("awq").settings()}
            model = write_model(self.folder / "model", config)
        self.warm_with_no_driver(model, "--tp", 4, *(["--m", f"1..{most}"] if SIMULATED else []))
        for cache, status in [("warmed.db", 0), ("empty.db", 1)]:
            self.environment["QKILN_CACHE"] = str(self.folder / cache)
            command = [SWEEP, str(model), "4", str(most)]
            result = subprocess.run(command, capture_output=True, text=True, env=self.environment, check=False)
            print(result.stdout)
            self.assertEqual(result.returncode, status, result.stderr)


if __name__ == "__main__":
    skip_without_a_gpu()
    main()
