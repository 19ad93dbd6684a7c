"""dequant and inspect on good checkpoints, as people have them."""

import json
import os
import re
import stat

from checkpoints import NAME, Layer, Stored, Tensor, read_tensor, split_into_shards, write_model, write_tensors
from formats import (
    LLAMA,
    LLAMA_SHAPES,
    Compressed,
    Fp4,
    Fp8,
    every_format,
    gpt_oss,
    random_blocks,
    random_rows,
    tensors_of,
    write_gguf,
)
from support import VECTOR_FOLDERS, ToolTest, main, needs_vectors

STYLES = ["gptq", "gptq_v2", "gptqmodel", "awq"]


class Dequant(ToolTest):
    def test_every_format(self) -> None:
        for layer in every_format():
            with self.subTest(layer):
                self.check(layer.write(self.folder / "model"), layer.weights())

    def test_gptq_overrides(self) -> None:
        layers: dict[str, Stored] = {
            "h.1.q": Layer(bits=8, group=32),
            "h.12.q": Layer(bits=3, zero=4),
            "h.2.q": Layer(),
            "xh.1.q": Layer(),
        }
        rules = {r"+:h\.1\.": {"bits": 8, "group_size": 32}, r"h\.(?!2)\d{1,2}\.[p-r]$": {"bits": 3, "sym": True}}
        model = Layer().write(self.folder / "model", tensors_of(layers), dynamic=rules)
        for name, layer in layers.items():
            self.check(model, layer.weights(), "--layer", name)

    def test_gptqmodel_7_wraps_each_zero_of_3_bits(self) -> None:
        layer = Layer(bits=3, n=32)
        for quantizer in ["gptqmodel:7.0.0", ["optimum:2.0.0", "gptqmodel:10.1.0-dev"]]:
            self.check(layer.write(self.folder / "model", meta={"quantizer": quantizer}), layer.weights())

    def test_other_places_for_settings(self) -> None:
        packed, nvfp4 = Compressed(), Fp4("modelopt")
        for layer, config in [
            (packed, {"compression_config": packed.settings()}),
            (nvfp4, {"quantization_config": {"quant_algo": "NVFP4"}}),
            (nvfp4, {"quantization_config": {"quant_method": "modelopt", "quantization": {"quant_algo": "NVFP4"}}}),
        ]:
            with self.subTest(config):
                self.check(write_model(self.folder / "model", config, layer.tensors()), layer.weights())

    def test_mixed_formats(self) -> None:
        layers: dict[str, Stored] = {"a.1": Fp8("compressed-tensors"), "a.2": Fp4(), "b": Compressed()}
        groups = {}
        for layer, target in zip([*layers.values()][::-1], ["Linear", "re:a", "a.1"], strict=True):
            own = layer.settings()
            groups[target] = own["config_groups"]["0"] | {"format": own["format"], "targets": [target]}
        model = Fp4().write(self.folder / "ct", tensors_of(layers), format="mixed-precision", config_groups=groups)
        for name, layer in layers.items():
            self.check(model, layer.weights(), "--layer", name)

        layers = {"a": Fp8("modelopt"), "b": Fp4("modelopt")}
        model = write_model(self.folder / "modelopt", {}, tensors_of(layers))
        listed = {name: layer.settings() for name, layer in layers.items()}
        side = {"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": listed}}
        (model / "hf_quant_config.json").write_text(json.dumps(side))
        for name, layer in layers.items():
            self.check(model, layer.weights(), "--layer", name)

    def test_gpt_oss(self) -> None:
        experts = [Fp4("mxfp4", n=8, k=96, seed=seed) for seed in range(3)]
        config = {"model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"}}
        for tensors, name in [
            (gpt_oss("mlp.experts.gate_up_proj", experts), "mlp.experts.2.gate_up_proj"),
            (gpt_oss("block.0.mlp.mlp1", experts, "_weight."), "block.0.mlp.mlp1.2"),
        ]:
            model = write_model(self.folder / "model", config, tensors)
            self.check(model, experts[2].weights(), "--layer", name)
            self.check(model, experts[2].weights()[4:], "--layer", name, "--tp", 2, "--rank", 1)
            self.refuses(["dequant", model, "--layer", name, "--tp", 8, "-o", "w"], "do not divide")

    def test_gguf_in_parts_with_experts(self) -> None:
        codes = random_rows(0, 6, 32, range(-128, 128))
        blocks = b"".join(Tensor.of("F16", [], [-0.5]).data + Tensor.of("I8", [], row).data for row in codes)
        keys = {"split.count": 2, "general.alignment": 64}
        first = {"token_embd.weight": random_blocks(2, 4, 32), "blk.0.attn_q.weight": (16, [1, 256], bytes(66))}
        second = {"blk.0.ffn_up_exps.weight": (8, [3, 2, 32], blocks), "output.weight": (1, [4, 32], bytes(256))}
        path = write_gguf(self.folder / "m-00001-of-00002.gguf", first, keys)
        write_gguf(self.folder / "m-00002-of-00002.gguf", second, keys)
        for model in (self.folder, path):
            self.check(model, [[-code / 2 for code in row] for row in codes[2:4]], "--layer", "blk.0.ffn_up_exps.1")
        self.assertEqual(
            {entry["name"]: entry["reason"] for entry in self.json("inspect", path)["skipped"]},
            {
                "blk.0.attn_q": "IQ2_XXS is not supported",
                "output": "not quantised (F16)",
                "token_embd": "not a linear layer (Q4_0)",
            },
        )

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
        for folder in VECTOR_FOLDERS:
            with self.subTest(folder.name):
                name = "blk.0.ffn_down.weight" if (folder / "model.gguf").exists() else NAME
                self.check(folder, read_tensor(folder / "expected.safetensors", "weight").rows(), "--layer", name)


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
        self.assertRegex(self.tool("inspect", model).stdout, r"32 +256 +awq +uint4 +64 .* h\.10\n")

    def implied_layers(self, settings: dict[str, object]) -> set[str]:
        model = write_model(self.folder / "model", LLAMA | {"quantization_config": settings})
        return {layer["name"].removeprefix("model.layers.0.") for layer in self.json("inspect", model)["layers"]}

    def test_lists_of_layers(self) -> None:
        listed = {"modules_in_block_to_quantize": [["self_attn.k_proj", "self_attn.q_proj"], ["mlp.up_proj"]]}
        expected = {"self_attn.k_proj", "self_attn.q_proj", "mlp.up_proj"}
        self.assertEqual(self.implied_layers(Layer().settings() | listed), expected)
        both = {"modules_to_not_convert": ["self_attn"], "ignored_layers": ["model.layers.0.mlp.down_proj"]}
        self.assertEqual(self.implied_layers(Fp8().settings() | both), {"mlp.gate_proj", "mlp.up_proj"})

    def test_patterns_match_as_in_python(self) -> None:
        patterns = [
            r".*(?<!attn\.)\b\w+_proj",
            r".*(?<=[qk]_|p_)proj\Z",
            r"\A.*\Bp_",
            r".*\b[ov]\B",
            r".*p\b",
            r".*\Aup",
        ]
        for pattern in patterns:
            with self.subTest(pattern):
                expected = {name for name in LLAMA_SHAPES if not re.match(pattern, f"model.layers.0.{name}")}
                self.assertEqual(self.implied_layers(Layer().settings() | {"dynamic": {f"-:{pattern}": {}}}), expected)

    def test_a_download_of_all_but_the_shards(self) -> None:
        model = write_model(self.folder / "model", LLAMA | {"quantization_config": Layer().settings()})
        (model / "model.safetensors.index.json").write_text('{"weight_map": {"a": "a.safetensors"}}')
        (model / "spk_dict.pt").touch()
        self.assertFalse(self.json("inspect", model)["has_weights"])

    def test_gguf_under_any_name(self) -> None:
        for name in ["sha256-6a0746a1", "M.GGUF"]:
            path = write_gguf(self.folder / name, {"a.weight": random_blocks(2, 2, 32)})
            self.assertEqual(self.json("inspect", path)["layers"][0]["format"], "Q4_0")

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
        self.assertRegex(self.tool("inspect", model).stdout, r"layer\n 25000 .* \*\ngptq: 25000 quantised layers")


if __name__ == "__main__":
    main()
