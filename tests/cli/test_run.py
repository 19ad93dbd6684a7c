"""run on a device, real or simulated."""

import math
import random
import struct
from pathlib import Path
from typing import Any

from checkpoints import Layer, Matrix, Tensor, read_tensor, write_model, write_tensors
from formats import Fp8, llama, tensors_of
from support import FAILED, ToolTest, main, skip_without_a_gpu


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

    def test_recorded_ops_cover_a_gated_share(self) -> None:
        config, layers = llama(Layer(zero=8))
        model = write_model(self.folder / "model", config, tensors_of(layers))
        gate, up = (layers[f"model.layers.0.mlp.{part}_proj"].weights()[192:] for part in ("gate", "up"))
        x = [[float(k == m) for k in range(256)] for m in range(3)]
        arguments = ["--layer", "model.layers.0.mlp.up_proj", "--fuse", "--tp=2", "--rank=1", "--gate=silu"]
        self.environment["QKILN_RECORD_OPS"] = "ops.jsonl"
        y, _ = self.multiply(model, Tensor.matrix("F16", x), *arguments)
        for m, row in enumerate(y.rows()):
            for got, g, u in zip(row, gate, up, strict=True):
                expected = g[m] / (1 + math.exp(-g[m])) * u[m]
                self.assertLessEqual(abs(got - expected), abs(expected) * 2**-10 + 2**-24)
        self.environment["QKILN_RECORD_OPS"] = "no/such/folder"
        self.assertIn("cannot record", self.tool("warm", "--ops=ops.jsonl", "--m=3", "--cache=own.db").stderr)
        self.hide_compiler()
        self.assertEqual(self.multiply(model, Tensor.matrix("F16", x), *arguments, "--cache=own.db")[0], y)

    def test_fp8_activations_with_the_checkpoints_scale(self) -> None:
        layer = Fp8()
        x = [[2.0 * (k == m) for k in range(256)] for m in range(3)]
        arguments = ["--act=e4m3", "--x-scales=tensor", "--out=f32"]
        y, _ = self.multiply(layer.write(self.folder / "model"), Tensor.matrix("F16", x), *arguments)
        self.assertEqual(y.rows(), [[2 * row[m] for row in layer.weights()] for m in range(3)])

    def test_doctor_sees_the_device(self) -> None:
        self.assertRegex(self.json("doctor")["gpus"][0]["arch"], r"^sm_\d+a?$")


if __name__ == "__main__":
    skip_without_a_gpu()
    main()
