"""dequant and inspect on good checkpoints, as people have them."""

import json
import os
import stat
from pathlib import Path

from checkpoints import NAME, Layer, Tensor, read_tensor, split_into_shards, write_tensors
from support import VECTOR_NAMES, VECTORS, ToolTest, main, needs_vectors

STYLES = ["gptq", "gptq_v2", "gptqmodel", "awq"]


class Dequant(ToolTest):
    def check(self, model: Path, expected: list[list[float]], *arguments: str) -> None:
        self.tool("dequant", model, *arguments, "-o", "w.safetensors")
        weight = read_tensor(self.folder / "w.safetensors", "weight")
        self.assertEqual(weight.dtype, "F32")
        self.assertTrue(weight.rows() == expected, "the weights differ")

    def test_every_style_and_shape(self) -> None:
        for style in STYLES:
            for layer in [
                Layer(style, n=24, k=384),
                Layer(style, n=13, k=72, group=32, scale_type="BF16"),
                Layer(style, n=1, k=8, group=-1),
                *(Layer(style, n=13, zero=zero) for zero in (0, 8, 15)),
            ]:
                with self.subTest(layer):
                    self.check(layer.write(self.folder / "model"), layer.weights())

    def test_zeros_that_belie_a_symmetric_config(self) -> None:
        for style in STYLES:
            with self.subTest(style):
                layer = Layer(style, n=13, zero=8)
                layer.zeros[-1][-1] = 3
                self.check(layer.write(self.folder / "model"), layer.weights())

    def test_settings_in_the_quantisers_own_file(self) -> None:
        for layer, file, settings in [
            (Layer("gptq_v2", group=64), "quantize_config.json", {"group_size": 64, "checkpoint_format": "gptq_v2"}),
            (Layer("awq", group=64), "quant_config.json", {"w_bit": 4, "q_group_size": 64, "version": "GEMM"}),
        ]:
            with self.subTest(file):
                model = layer.write(self.folder / layer.style)
                (model / "config.json").write_text('{"quantization_config": null}')
                (model / file).write_text(json.dumps(settings))
                (model / "model.safetensors").rename(model / "4bit-64g.safetensors")
                self.check(model, layer.weights())

    def test_untidy_config(self) -> None:
        layer = Layer()
        model = layer.write(self.folder / "mój model 模型")
        settings = layer.settings() | {"quant_method": "GPTQ", "group_size": None, "desc_act": True}
        config = {
            "limits": [float("inf"), float("-inf"), float("nan"), 10**30],
            "note": 'a \\" NaN [' * 100,
            "text_config": {"quantization_config": settings | {"dynamic": {"-:.*gate$": {}}}},
        }
        (model / "config.json").write_bytes(
            b"\xef\xbb\xbf" + json.dumps(config, indent=1).replace("\n", "\r\n").encode()
        )
        self.check(model, layer.weights())

    def test_every_way_to_name_a_hub_snapshot(self) -> None:
        layer = Layer("awq")
        snapshot = layer.write(self.folder / "snapshot")
        (self.folder / "blobs").mkdir()
        for i, file in enumerate(list(snapshot.iterdir())):
            file.rename(self.folder / f"blobs/{i}")
            file.symlink_to(f"../blobs/{i}")
        for model in [snapshot, snapshot / "config.json", snapshot / "model.safetensors"]:
            self.check(model, layer.weights())

    def test_layers_that_span_shards(self) -> None:
        first, second = Layer(seed=1), Layer(n=8, seed=2)
        model = first.write(self.folder / "model")
        shards = split_into_shards(model, first.tensors("a") | second.tensors("b"))
        self.check(model, first.weights(), "--layer", "a")
        self.check(shards[1], second.weights(), "--layer=b")

    def test_output_replaces_a_file_and_leaves_nothing_else(self) -> None:
        layer = Layer()
        model = layer.write(self.folder / "model")
        output = self.folder / "w.safetensors"
        output.write_text("old")
        os.link(output, self.folder / "reader")
        self.check(model, layer.weights())
        self.assertEqual((self.folder / "reader").read_text(), "old")
        self.assertEqual(output.stat().st_mode, (self.folder / "reader").stat().st_mode)
        self.assertEqual({file.name for file in self.folder.iterdir()}, {"model", "reader", "w.safetensors"})

    def test_output_to_a_pipe(self) -> None:
        pipe = self.folder / "pipe"
        os.mkfifo(pipe)
        with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
            self.tool("dequant", Layer(n=1).write(self.folder / "model"), "-o", pipe)
            self.assertIn(b'"shape":[1,256]', reader.read())
        self.assertTrue(stat.S_ISFIFO(pipe.stat().st_mode))

    @needs_vectors
    def test_real_layers(self) -> None:
        for name in VECTOR_NAMES:
            with self.subTest(name):
                expected = read_tensor(VECTORS / name / "expected.safetensors", "weight")
                self.check(VECTORS / name, expected.rows(), "--layer", NAME)


class Inspect(ToolTest):
    def test_lists_quantised_layers_in_order(self) -> None:
        wide, narrow = Layer("awq", n=32, group=64), Layer("awq", n=8, k=64, group=64)
        tensors = wide.tensors("h.10") | narrow.tensors("h.2") | {"head.weight": Tensor("F4", [2], b"\0")}
        model = wide.write(self.folder / "model", tensors)
        report = self.json("inspect", model)
        self.assertEqual(report["format"], "awq")
        self.assertEqual(
            [[layer[key] for key in ("name", "n", "k", "weight", "group", "bytes")] for layer in report["layers"]],
            [["h.2", 8, 64, "uint4", 64, 256 + 16 + 4], ["h.10", 32, 256, "uint4", 64, 4096 + 256 + 64]],
        )
        self.assertRegex(self.tool("inspect", model).stdout, r"32 +256 +uint4 +64 .* h\.10\n")

    def test_escapes_names(self) -> None:
        name = 'a\x1b[2J\n"é\x9b'
        model = Layer().write(self.folder / "model", Layer().tensors(name))
        self.assertEqual(self.json("inspect", model)["layers"][0]["name"], name)
        escaped = 'a\\x1b[2J\\x0a"é\\xc2\\x9b'
        self.assertIn(escaped, self.tool("inspect", model).stdout)
        self.refuses(["dequant", model, "--layer", "b", "-o", "w"], escaped)

    def test_many_tensors(self) -> None:
        layer = Layer(n=8, k=8, group=-1)
        model, parts = layer.write(self.folder / "model"), layer.tensors("")
        write_tensors(model / "model.safetensors", {f"{i}{part}": parts[part] for i in range(25000) for part in parts})
        self.assertEqual([row["name"] for row in self.json("inspect", model)["layers"]], [*map(str, range(25000))])


if __name__ == "__main__":
    main()
