"""Real layers, and warmed models, on a device. The second argument is model_sweep, and any more name tests."""

import os
import random
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from checkpoints import Layer, Stored, Tensor, read_tensor, transposed, write_model, write_tensors
from formats import LLAMA, Bitsandbytes, Compressed, Fp8, llama, tensors_of
from support import CONFIGS, VECTOR_FOLDERS, ToolTest, main, needs_vectors, skip_without_a_gpu

SWEEP = sys.argv.pop(2)
SIMULATED = "QKILN_SIM_ARCH" in os.environ
one_format_is_enough = unittest.skipIf(SIMULATED, "the simulator is slow, and takes GPTQ alone")


def one_hot(columns: list[int], k: int) -> Tensor:
    """Such rows read single weights, which a long sum could hide."""
    one = Tensor.of("F16", [], [1]).data
    return Tensor("F16", [len(columns), k], b"".join(bytes(2 * at) + one + bytes(2 * (k - 1 - at)) for at in columns))


def sizes_of_roundings(row: list[float], has_offsets: bool) -> list[float]:
    """With an offset, the scale's and the offset's roundings are relative to the largest weights of the group."""
    if not has_offsets:
        return [*map(abs, row)]
    largest = [max(map(abs, row[at : at + 32])) for at in range(0, len(row), 32)]
    return [2 * largest[column // 32] for column in range(len(row))]


class OnDevice(ToolTest):
    uses_device = True

    def check_run(self, scratch: str, model: Path, weights: list[list[float]], *arguments: object) -> int:
        """Returns how many kernels were compiled. A real GPU is quick enough to read every weight."""
        k = len(weights[0])
        columns = random.Random(scratch).sample(range(k), 8) if SIMULATED else [*range(k)]
        x, y = write_tensors(self.folder / f"{scratch}.x", {"x": one_hot(columns, k)}), f"{scratch}.y"
        report = self.json("run", model, "--input", x, "-o", y, *arguments)
        has_offsets = any(name in scratch for name in ("_1", "q2_k", "q4_k", "q5_k"))
        for row, outputs in zip(weights, transposed(read_tensor(self.folder / y, "y").rows()), strict=True):
            sizes = sizes_of_roundings(row, has_offsets)
            for column, got in zip(columns, outputs, strict=True):
                # A table's entry, the scale and the product each round to fp16.
                if not abs(got - row[column]) <= 3 * 2**-11 * sizes[column] + 2**-24 * 128:
                    self.fail(f"{scratch}: column {column} gave {got} for {row[column]}")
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

        with ThreadPoolExecutor(min(10, os.cpu_count() or 1)) as pool:
            runs = {folder.name: pool.submit(check_vector, folder) for folder in VECTOR_FOLDERS}
        for name, run in runs.items():
            with self.subTest(name):
                run.result()

    def check_shares_after_warming_the_config(self, like: Stored) -> None:
        config, layers = llama(like)
        model = write_model(self.folder / "model", config)
        self.warm_with_no_driver(model, "--tp", 2, "--m", 8 if SIMULATED else "64..256")
        write_model(model, config, tensors_of(layers))
        q, k, v, o, _, _, down = (layer.weights() for layer in layers.values())
        for name, expected in {
            "self_attn.q_proj": q[64:] + k[32:] + v[32:],
            "self_attn.o_proj": [row[64:] for row in o],
            "mlp.down_proj": [row[192:] for row in down],
        }.items():
            with self.subTest(name):
                share = ["--layer", f"model.layers.0.{name}", "--fuse", "--tp", 2, "--rank", 1]
                self.assertEqual(self.check_run("share", model, expected, *share), 0)

    def test_warmed_gptq(self) -> None:
        self.check_shares_after_warming_the_config(Layer(act_order=True, zero=8))

    @one_format_is_enough
    def test_warmed_compressed_tensors(self) -> None:
        self.check_shares_after_warming_the_config(Compressed())

    @one_format_is_enough
    def test_warmed_fp8(self) -> None:
        self.check_shares_after_warming_the_config(Fp8("fp8", 128, 128))

    @one_format_is_enough
    def test_warmed_bitsandbytes(self) -> None:
        self.check_shares_after_warming_the_config(Bitsandbytes(256))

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
            print(result.stdout, flush=True)
            self.assertEqual(result.returncode, status, result.stderr)


def run_side_by_side() -> int:
    """Most of the tests' time goes on starting CUDA and compiling, which leave the device idle for the sweep."""
    names = [f"{OnDevice.__name__}.{name}" for name in unittest.defaultTestLoader.getTestCaseNames(OnDevice)]

    def run(name: str) -> int:
        command = [sys.executable, "-B", *sys.argv, SWEEP, name]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        print(result.stdout, flush=True)
        return result.returncode

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return int(any([*pool.map(run, names)]))


if __name__ == "__main__":
    if sys.argv[2:]:
        main()
    skip_without_a_gpu()
    sys.exit(run_side_by_side())
