"""Each bad checkpoint exits with 2, and a message that names the file and the cause."""

import json
import os
import random
import struct
import subprocess
from typing import Any

from checkpoints import NAME, Layer, Tensor, split_into_shards, write_model, write_raw
from formats import (
    LLAMA,
    Compressed,
    Fp4,
    compressed_tensors,
    every_format,
    gguf_file,
    gguf_string,
    random_blocks,
    write_gguf,
)
from support import BAD_INPUT, DONE, TOOL, ToolTest, main


class BadCheckpoints(ToolTest):
    def setUp(self) -> None:
        super().setUp()
        self.layer = Layer()
        self.model = self.layer.write(self.folder / "model")
        self.weights = self.model / "model.safetensors"

    def refused(self, *phrases: str) -> None:
        self.refuses(["dequant", self.model, "-o", "w"], *phrases)
        self.assertFalse((self.folder / "w").exists())

    def test_settings(self) -> None:
        cases: list[tuple[dict[str, Any], str]] = [
            ({"quant_method": "aqlm"}, "'aqlm' is not supported"),
            ({"quant_method": None}, "quant_method is missing"),
            ({"quant_method": 4}, "must be a string"),
            ({"bits": 9}, "bits is 9, but must be from 2 to 8"),
            ({"quant_method": "awq", "bits": 8}, "only 4-bit"),
            ({"bits": 6}, "must be 2, 3, 4 or 8"),
            ({"bits": 3, "meta": {"quantizer": "gptqmodel:6.0.3"}}, "save the model as gptq_v2"),
            ({"bits": 3, "meta": {"quantizer": "gptqmodel"}}, "save the model as gptq_v2"),
            ({"bits": "4"}, 'bits is "4"'),
            ({"group_size": 0}, "group_size is 0"),
            ({"group_size": 1e30}, "group_size is 1e+30"),
            ({"sym": "yes"}, "true or false"),
            ({"checkpoint_format": "marlin"}, '"marlin"'),
            ({"format": "bitblas"}, '"bitblas"'),
            ({"is_marlin_format": True}, "Marlin"),
            ({"pack_dtype": "int16"}, '"int16"'),
            ({"dynamic": {"+:(?i)a": {"bits": 8}}}, "pattern '(?i)a'"),
            ({"dynamic": [".*down_proj"]}, "must map patterns"),
            ({"dynamic": {"[a": {}}}, "pattern '[a'"),
            ({"dynamic": {"(" * 99 + ")" * 99: {}}}, "not supported"),
            ({"quant_method": "fp8", "weight_block_size": [128]}, "two sizes"),
            ({"quant_method": "fp8", "ignored_layers": [1]}, "must list strings"),
            ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "W4A8_AWQ"),
            ({"quant_method": "bitnet", "quantization_mode": "online"}, "not quantised"),
            ({"quant_method": "compressed-tensors"}, "config_groups is missing"),
            (compressed_tensors("marlin-24", num_bits=4), "marlin-24"),
            (
                Fp4().settings() | {"transform_config": {"config_groups": {"a": {"apply": [{"location": "input"}]}}}},
                "at run time",
            ),
            ({"quant_method": "awq", "version": "gemv"}, '"gemv"'),
        ]
        for settings, phrase in cases:
            with self.subTest(settings):
                self.layer.write(self.model, None, **settings)
                self.refused("config.json", phrase)

    def test_config(self) -> None:
        for text, phrase in [
            ("{}", "not quantised"),
            ("", "empty"),
            ("[]", "not an object"),
            ('{"a": ', "bad JSON at line 1"),
            ('{"a":' + "[" * 10**6, "limit of 64"),
            ('{"a":[' + "0," * 4000001 + "0]}", "limit of 4000000"),
        ]:
            with self.subTest(phrase):
                (self.model / "config.json").write_text(text)
                self.refused("config.json", phrase)
        (self.model / "config.json").write_text("{}", encoding="utf-16")
        self.refused("config.json", "UTF-16")
        os.truncate(self.model / "config.json", 10**8 + 1)
        self.refused("config.json", "limit of 100000000")
        (self.model / "config.json").unlink()
        self.refused("neither config.json")
        (self.model / "snapshots").mkdir()
        self.refused("folders in its snapshots")

    def test_another_config_is_not_taken_for_the_one_beside_it(self) -> None:
        (self.model / "awq.json").write_text("{}")
        self.refuses(["inspect", self.model / "awq.json"], "awq.json", "must be named config.json")

    def test_a_download_that_has_its_size_but_not_its_bytes(self) -> None:
        (self.model / "model.safetensors.aria2").touch()
        self.refused("model.safetensors", "download has not finished")

    def test_packed_zeros_under_a_symmetric_config(self) -> None:
        Compressed(zero=8).write(self.model, Compressed().tensors())
        self.refused("model.safetensors", "weight_zero_point", "symmetric")

    def test_other_files_in_place_of_weights(self) -> None:
        whole = self.weights.read_bytes()
        for contents, phrase in [
            (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
            (b"PK\3\4" + bytes(99), "pickle"),
            (b"<!DOCTYPE html>", "not a safetensors file"),
            (bytes(len(whole)), "not a safetensors file"),
            (b"\xff" * 8 + whole[8:], "truncated"),
            *((whole[:length], "truncated") for length in (0, 7, 8, 9, 100, len(whole) - 1)),
        ]:
            with self.subTest(phrase, size=len(contents)):
                self.weights.write_bytes(contents)
                self.refused("model.safetensors", phrase)

    def test_no_weights(self) -> None:
        self.refuses(["inspect", "nowhere"], "nowhere", "No such file")
        self.weights.unlink()
        write_model(self.model, LLAMA | {"quantization_config": self.layer.settings()})
        self.refused("no .safetensors or .gguf file")
        for name, phrase in [("pytorch_model.bin", "pickle"), ("model.gguf", "truncated")]:
            (self.model / name).touch()
            self.refused(name, phrase)
            self.refuses(["inspect", self.model / name], name, phrase)
        for name in ["a.safetensors", "b.safetensors"]:
            (self.model / name).touch()
        self.refused("name one of the files")
        self.weights.symlink_to("gone")
        self.refused("model.safetensors", "link to a missing file")
        self.weights.unlink()
        os.mkfifo(self.weights)
        self.refused("model.safetensors", "not a regular file")

    def test_shards(self) -> None:
        first, second = split_into_shards(self.model, self.layer.tensors())
        index = self.model / "model.safetensors.index.json"
        weight_map = json.loads(index.read_text())["weight_map"]
        for entry, phrase in [(first.name, "lacks extra"), ("../model/" + first.name, "a file of this folder")]:
            index.write_text(json.dumps({"weight_map": weight_map | {"extra": entry}}))
            self.refused(phrase)
        second.write_bytes(first.read_bytes())
        index.write_text(json.dumps({"weight_map": weight_map}))
        self.refused("is also in")
        os.truncate(second, second.stat().st_size - 1)
        self.refused(second.name, "truncated")
        second.unlink()
        self.refused(second.name, "a shard that")
        index.unlink()
        self.refused(index.name, "missing")

    def test_header_entries(self) -> None:
        good = {"dtype": "I32", "shape": [2, 2], "data_offsets": [0, 16]}
        cases: list[tuple[dict[str, Any], str]] = [
            ({"dtype": 7}, "dtype"),
            ({"dtype": "X" * 99}, "dtype"),
            ({"shape": [-2, -2]}, "shape"),
            ({"shape": [2.0, 2]}, "shape"),
            ({"shape": [1] * 9}, "limit of 8"),
            ({"shape": [2**62, 2**62]}, "too large"),
            ({"shape": [2, 3]}, "24 bytes"),
            ({"data_offsets": [16, 0]}, "data_offsets"),
            ({"data_offsets": [-16, 0]}, "data_offsets"),
            ({"data_offsets": [0, 8, 16]}, "data_offsets"),
            ({"data_offsets": [2**63 - 17, 2**63 - 1]}, "truncated"),
            ({}, "no gptq layer that can run"),
        ]
        for change, phrase in cases:
            with self.subTest(change):
                write_raw(self.weights, {"t": good | change}, bytes(16))
                self.refused(phrase)
        write_raw(self.weights, b'{"t": {}, "t": {}}')
        self.refused("duplicate")
        write_raw(self.weights, b"{" + b",".join(b'"%d":0' % i for i in range(10**6 + 1)) + b"}")
        self.refused("limit of 1000000")

    def test_tensors_that_disagree(self) -> None:
        groups = [k // 128 for k in range(256)]
        for part, tensor, phrase in [
            ("scales", None, "scales is missing"),
            ("scales", Tensor("F16", [4, 16], bytes(128)), "need F16 [2, 16]"),
            ("scales", Tensor("I32", [2, 16], bytes(128)), "F16, BF16 or F32"),
            ("qzeros", Tensor("I32", [2, 4], bytes(32)), "need I32 [2, 2]"),
            ("qweight", Tensor("I32", [32, 8], bytes(1024)), "need I32 [32, 16]"),
            ("qweight", Tensor("I32", [2**60, 0], b""), "a matrix of I32"),
            ("bias", Tensor("F16", [15], bytes(30)), "need F16 [16]"),
            ("g_idx", Tensor.of("I32", [128], groups[:128]), "need I32 [256]"),
            ("g_idx", Tensor.of("I32", [256], [0] * 256), "more in group 0"),
            ("g_idx", Tensor.of("I32", [256], [*groups[:-1], 2]), "[255] is 2"),
            ("g_idx", Tensor.of("I32", [256], [2**32 - 1, *groups[1:]]), "[0] is -1"),
        ]:
            with self.subTest(phrase):
                tensors = self.layer.tensors() | {f"{NAME}.{part}": tensor}
                self.layer.write(self.model, {name: value for name, value in tensors.items() if value})
                self.refused("model.safetensors", f"{NAME}.{part}", phrase)

    def test_tensors_of_every_format_that_are_missing_or_short(self) -> None:
        optional = {"bias", "g_idx", "weight_g_idx", "weight_shape", "weight_format", "input_scale"}
        for layer in every_format()[3::2]:
            whole = layer.tensors()
            for name, tensor in whole.items():
                with self.subTest(layer, tensor=name):
                    if not name.endswith("input_scale"):
                        layer.write(self.model, whole | {name: Tensor(tensor.dtype, [0], b"")})
                        self.refused(self.model.name)
                    if name.removeprefix(f"{NAME}.") not in optional:
                        layer.write(self.model, {other: whole[other] for other in whole if other != name})
                        self.refused(self.model.name)

    def test_sizes_that_disagree(self) -> None:
        write_model(self.model, LLAMA | {"quantization_config": self.layer.settings()})
        self.refused("model.safetensors", "N = 16 and K = 256", "need 256 and 384")

    def test_groups_that_no_kernel_takes(self) -> None:
        Layer(group=96).write(self.model)
        self.refused(NAME, "groups of 96")

    def test_gguf(self) -> None:
        tensors = {"a.weight": random_blocks(12, 2, 256)}
        whole, start = gguf_file(tensors), b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + gguf_string("key")
        path = self.folder / "m.gguf"
        for contents, phrase in [
            *((whole[:length], "truncated") for length in (0, 3, 20, 60, 170, len(whole) - 1)),
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
            (b"<html>", "not a GGUF file"),
            (b"GGUF\0\0\0\3" + whole[8:], "little-endian"),
            (b"GGUF" + struct.pack("<IQQ", 3, 2**63, 0), "limit of 1000000"),
            (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**63), "limit of 100000"),
            (start + struct.pack("<I", 13), "unknown type 13"),
            (start + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 99, "nested deeper"),
            (start + struct.pack("<IIQ", 9, 10, 2**61), "truncated"),
            (gguf_file(tensors, {"general.alignment": 0}), "general.alignment"),
            (gguf_file(tensors, {"split.count": 3}), "one of 3 shards"),
            (gguf_file({"a.weight": (12, [2, 128], bytes(144))}), "whole blocks of 256"),
            (gguf_file({"a.weight": (2, [2**62, 2**62], b"")}), "too large"),
            (gguf_file({"a.weight": (2, [32] * 9, b"")}), "limit of 8"),
            (gguf_file({"a.weight": (1, [1, 8], bytes(16))}), "not quantised"),
            (gguf_file({"a.weight": (99, [1, 8], bytes(16))}), "type 99 is not supported"),
        ]:
            with self.subTest(phrase, size=len(contents)):
                path.write_bytes(contents)
                self.refuses(["inspect", path], path.name, phrase)
        part = write_gguf(self.folder / "n-00002-of-00002.gguf", tensors)
        self.refuses(["inspect", part], "n-00001-of-00002.gguf", "a shard")
        self.refuses(["inspect", self.folder], "name one of the files")

    def test_layer_names(self) -> None:
        tensors = {"head.weight": Tensor("F16", [1, 1], bytes(2))}
        for name in [f"model.layers.{i}.{part}" for i in range(4) for part in ("attn.q_proj", "mlp.down_proj")]:
            tensors |= self.layer.tensors(name)
        dequant = ["dequant", self.layer.write(self.model, tensors), "-o", "w"]
        self.refuses(dequant, "--layer is required", "8 layers")
        self.refuses([*dequant, "--layer", "layers.2.mlp.dwn_proj"], "nearest: model.layers.2.mlp.down_proj,")
        self.refuses([*dequant, "--layer", "head"], "'head' is skipped: not quantised")

    def test_output_that_cannot_be_written(self) -> None:
        self.refuses(["dequant", self.model, "-o", "nowhere/w"], "cannot write nowhere/w")
        self.refuses(["dequant", self.model, "-o", self.model], "Is a directory")

    def test_damaged_headers_never_crash(self) -> None:
        rng = random.Random(1)
        whole = self.weights.read_bytes()
        header_end = 8 + int.from_bytes(whole[:8], "little")
        for _ in range(200):
            damaged = bytearray(whole)
            damaged[rng.randrange(header_end)] = rng.choice(b'0123456789-[]{}",\\\0\xff')
            self.weights.write_bytes(damaged)
            result = subprocess.run([TOOL, "dequant", self.model, "-o", self.folder / "w"], capture_output=True)
            self.assertIn(result.returncode, (DONE, BAD_INPUT), damaged[:header_end])


if __name__ == "__main__":
    main()
