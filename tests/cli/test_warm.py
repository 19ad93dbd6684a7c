"""warm with the real NVRTC and no GPU."""

import json
from typing import Any

from checkpoints import Layer, write_model
from formats import LLAMA, every_format, llama, tensors_of
from support import FAILED, ToolTest, main

WARM = ["warm", "--n", 4096, "--k", 4096, "--arch", "sm_90a"]


def counts(report: dict[str, Any]) -> list[int]:
    return [report["compiled"], report["cached"], report["failed"]]


class Warm(ToolTest):
    def test_a_second_process_needs_no_compiler(self) -> None:
        first = self.json(*WARM, "--m", "1..4096")
        kernels = first["kernels"]
        self.assertTrue(2 <= kernels <= 12, kernels)
        self.assertEqual(counts(first), [kernels, 0, 0])
        self.assertEqual(len(self.json("cache", "list")["kernels"]), kernels)
        self.hide_compiler()
        self.assertEqual(counts(self.json(*WARM, "--m", "1..4096")), [0, kernels, 0])

    def test_dry_run(self) -> None:
        self.hide_compiler()
        every, one = self.json(*WARM, "--dry-run"), self.json(*WARM, "--dry-run", "--m", 1)
        self.assertEqual([*counts(every), every["missing"]], [0, 0, 0, every["kernels"]])
        self.assertLess(one["kernels"], every["kernels"])
        self.assertFalse((self.folder / "kernels.db").exists())

    def test_targets_add_up_but_do_not_repeat(self) -> None:
        hopper, ampere, both = (
            self.json(*WARM, "--dry-run", "--arch", arch)["kernels"]
            for arch in ("sm_90a", "sm_80", "sm_90,sm_80,sm_90a")
        )
        self.assertEqual(both, hopper + ampere)

    def test_a_kernel_that_cannot_be_stored_fails(self) -> None:
        (self.folder / "file").touch()
        report = self.json(*WARM, "--m", 1, "-j", 2, "--cache", "file/kernels.db", status=FAILED)
        self.assertEqual(counts(report), [0, 0, report["kernels"]])

    def test_no_compiler(self) -> None:
        self.hide_compiler()
        self.assertEqual(self.tool(*WARM, status=FAILED).stderr.count("qkiln: error:"), 1)
        self.assertIn("no-compiler.so", self.tool(*WARM, status=FAILED).stderr)
        report = self.json(*WARM, status=FAILED)
        self.assertEqual(counts(report), [0, 0, report["kernels"]])


class WarmModel(ToolTest):
    def setUp(self) -> None:
        super().setUp()
        self.config = LLAMA | {"torch_dtype": "float16", "quantization_config": Layer().settings()}
        self.model = write_model(self.folder / "model", self.config)

    def names(self, *arguments: object) -> set[str]:
        return set(self.json("warm", *arguments, "--arch", "sm_90a", "--dry-run")["names"])

    def test_check_passes_only_once_all_is_cached(self) -> None:
        warm = ["warm", self.model, "--arch", "sm_80", "--m", 1]
        self.assertIn("missing  sm_80", self.tool(*warm, "--check", status=FAILED).stdout)
        report = self.json(*warm)
        self.assertEqual(report["oldest_cuda"], int(self.json("doctor", status=3)["nvrtc"]["version"].split(".")[0]))
        self.hide_compiler()
        self.assertIn(f"version {report['oldest_driver']} or later", self.tool(*warm, "--check").stdout)
        self.tool(*warm, "--check", "--act", "bf16", status=FAILED)

    def test_a_config_covers_what_its_weights_need(self) -> None:
        for like in every_format()[::2]:
            config, layers = llama(like, "bfloat16" if getattr(like, "scale_type", "") == "BF16" else "float16")
            write_model(self.model, config, tensors_of(layers))
            for ranks in (1, 4):
                with self.subTest(like, ranks=ranks):
                    needed = self.names(self.model, "--tp", ranks)
                    self.assertLessEqual(needed, self.names(self.model, "--tp", ranks, "--config-only"))

    def test_only_fused_gate_and_up_get_the_gate(self) -> None:
        self.environment["QKILN_RECORD_OPS"] = "ops"
        names = self.names(self.model, "--gate", "silu", "--tp", 2)
        ops = [json.loads(line) for line in (self.folder / "ops").read_text().splitlines()]
        self.assertEqual({(op["n"], op["k"]) for op in ops if op["gate"]}, {(384, 256)})
        del self.environment["QKILN_RECORD_OPS"]
        self.assertEqual(self.names("--ops", "ops"), names)

    def test_bad_requests(self) -> None:
        warm = ["warm", "--arch", "sm_90a"]
        self.refuses([*warm, self.model, "--tp", 3], "3 ranks do not divide")
        self.refuses([*warm, self.model, "--tp", 8], "8 ranks do not divide the 4 heads")
        self.refuses([*warm, self.model, "--group", 64], "--group cannot go with a MODEL")
        self.refuses([*warm, self.model, "--act", "e4m3"], "model.layers.0.", "e4m3")
        self.refuses([*warm, "--n", 8, "--k", 8, "--tp", 2], "--tp needs a MODEL")
        self.refuses([*warm, "--ops", "ops"], "ops: No such file")
        for text, phrase in [("\n", "records no op"), ("\r\n{", "ops:2: "), ('{"n": 8}', "ops:1: k must be")]:
            (self.folder / "ops").write_text(text)
            self.refuses([*warm, "--ops", "ops"], phrase)


if __name__ == "__main__":
    main()
