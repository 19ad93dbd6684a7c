"""run on a device, real or simulated."""

import math
import random
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

from checkpoints import NAME, Layer, Matrix, Tensor, read_tensor, write_tensors
from support import FAILED, NO_GPU, SKIPPED, TOOL, VECTOR_NAMES, VECTORS, ToolTest, main, needs_vectors


def small_integers(m: int, k: int) -> list[list[float]]:
    rng = random.Random(m)
    return [[rng.randint(-2, 2) for _ in range(k)] for _ in range(m)]


def product(x: Matrix, layer: Layer) -> list[list[float]]:
    """Exact in fp32 too, for small integers in x."""
    channels = list(zip(layer.weights(), layer.bias, strict=True))
    return [[sum(a * b for a, b in zip(token, row, strict=True)) + bias for row, bias in channels] for token in x]


def to_f16(value: float) -> float:
    rounded: float = struct.unpack("e", struct.pack("e", value))[0]
    return rounded


def to_bf16(value: float) -> float:
    fraction, exponent = math.frexp(value)
    return math.ldexp(round(fraction * 256), exponent - 8)


class Run(ToolTest):
    uses_device = True

    def multiply(self, model: Path, x: Tensor, *arguments: str) -> tuple[Tensor, dict[str, Any]]:
        write_tensors(self.folder / "x", {"x": x})
        report = self.json("run", model, "--input", "x", "-o", "y", *arguments)
        return read_tensor(self.folder / "y", "y"), report

    def test_every_style_with_a_bias(self) -> None:
        x = small_integers(5, 328)
        for style, bias_type in [("gptq", "F16"), ("gptq_v2", None), ("gptqmodel", "F16"), ("awq", "F32")]:
            with self.subTest(style):
                layer = Layer(style, n=21, k=328, bias_type=bias_type)
                y, _ = self.multiply(layer.write(self.folder / "model"), Tensor.matrix("F16", x), "--out", "f32")
                self.assertEqual((y.dtype, y.rows()), ("F32", product(x, layer)))

    def test_types_follow_x_unless_chosen(self) -> None:
        layer, x = Layer(zero=8), small_integers(3, 256)
        model = layer.write(self.folder / "model")
        for x_type, arguments, y_type, rounding in [
            ("F16", [], "F16", to_f16),
            ("BF16", [], "BF16", to_bf16),
            ("BF16", ["--act", "f16"], "F16", to_f16),
            ("F32", ["--act", "bf16"], "BF16", to_bf16),
        ]:
            with self.subTest(x_type, arguments=arguments):
                y, _ = self.multiply(model, Tensor.matrix(x_type, x), *arguments)
                self.assertEqual((y.dtype, y.rows()), (y_type, [[*map(rounding, row)] for row in product(x, layer)]))

    def test_f32_is_rounded_to_nearest(self) -> None:
        layer, x = Layer(zero=8), small_integers(2, 256)
        nearly = Tensor.matrix("F32", [[value * (1 - 2**-14) for value in token] for token in x])
        y, _ = self.multiply(layer.write(self.folder / "model"), nearly, "--out", "f32")
        self.assertEqual(y.rows(), product(x, layer))

    def test_no_tokens(self) -> None:
        y, _ = self.multiply(Layer(zero=8).write(self.folder / "model"), Tensor("F16", [0, 256], b""))
        self.assertEqual(y, Tensor("F16", [0, 16], b""))

    def test_a_second_process_compiles_nothing(self) -> None:
        model, x = Layer(zero=8).write(self.folder / "model"), Tensor.matrix("F16", small_integers(3, 256))
        y, cold = self.multiply(model, x, "--cache", "own.db")
        self.assertEqual((cold["compiled"] > 0, cold["cached"]), (True, 0))
        self.hide_compiler()
        again, warm = self.multiply(model, x, "--cache", "own.db")
        self.assertEqual((again, warm["compiled"], warm["cached"]), (y, 0, cold["compiled"]))
        self.refuses(["run", model, "--input", "x", "-o", "y", "--cache", "empty.db"], "no-compiler.so", status=FAILED)

    def test_warm_covers_a_symmetric_checkpoint(self) -> None:
        layer, x = Layer(zero=8), small_integers(3, 256)
        self.tool("warm", "--n", layer.n, "--k", layer.k, "--m", len(x), "--cache", "own.db")
        self.hide_compiler()
        y, report = self.multiply(layer.write(self.folder / "model"), Tensor.matrix("F16", x), "--cache", "own.db")
        self.assertEqual((y.rows(), report["compiled"]), ([[*map(to_f16, row)] for row in product(x, layer)], 0))

    def test_doctor_sees_the_device(self) -> None:
        self.assertRegex(self.json("doctor")["gpus"][0]["arch"], r"^sm_\d+a?$")

    @needs_vectors
    def test_real_layers(self) -> None:
        """The one-hot rows read every weight, which a long sum could hide."""
        x = small_integers(4, 256) + [[float(k == m) for k in range(256)] for m in range(256)]
        for name in VECTOR_NAMES:
            with self.subTest(name):
                weights = read_tensor(VECTORS / name / "expected.safetensors", "weight").rows()
                y, _ = self.multiply(VECTORS / name, Tensor.matrix("F16", x), "--layer", NAME, "--out", "f32")
                self.assertEqual(y.shape, [len(x), len(weights)])
                for token, outputs in zip(x, y.rows(), strict=True):
                    used = [(k, value) for k, value in enumerate(token) if value]
                    for row, got in zip(weights, outputs, strict=True):
                        terms = [value * row[k] for k, value in used]
                        # Each weight may round to fp16, and each addition may lose an fp32 step.
                        bound = sum(map(abs, terms)) * (2**-11 + len(terms) * 2**-23) + len(terms) * 2**-24
                        self.assertLessEqual(abs(got - sum(terms)), bound)


if __name__ == "__main__":
    doctor = subprocess.run([TOOL, "doctor"], capture_output=True, text=True, check=False)
    if doctor.returncode == NO_GPU:
        print(f"{doctor.stdout}skipped: there is no usable GPU")
        sys.exit(SKIPPED)
    main()
