"""Help, bad arguments, and a machine that lacks the driver or the compiler."""

import re

from checkpoints import Layer, Tensor, write_tensors
from support import NO_GPU, ToolTest, main

SOURCE = ["source", "--n", "64", "--k", "256"]
WARM = ["warm", "--n", "64", "--k", "256", "--arch", "sm_90a", "--dry-run"]


class Usage(ToolTest):
    def test_every_command_has_help_with_examples(self) -> None:
        commands = re.findall(r"^  (\w+)  +\w", self.tool("--help").stdout, re.MULTILINE)
        self.assertEqual(
            sorted(commands),
            ["bench", "cache", "check", "demo", "dequant", "doctor", "inspect", "run", "source", "tune", "warm"],
        )
        for command in commands:
            text = self.tool(command, "--help").stdout
            self.assertRegex(text, rf"(?s)Usage:.*--cache FILE.*--json.*Examples:.*qkiln {command}")
            self.assertEqual(self.tool("help", command).stdout, text)

    def test_version(self) -> None:
        self.assertRegex(self.tool("--version").stdout, r"^qkiln \d+\.\d+\.\d+\n$")

    def test_both_spellings_of_a_value(self) -> None:
        spaced = self.tool(*SOURCE, "--group", "-1").stdout
        self.assertEqual(self.tool("source", "--n=64", "--k=256", "--group=-1").stdout, spaced)
        self.assertNotEqual(self.tool(*SOURCE).stdout, spaced)

    def test_mistakes(self) -> None:
        for arguments, phrase in [
            ([], "Usage"),
            (["bake"], "'bake'"),
            (["inspect"], "qkiln inspect MODEL"),
            (["inspect", "a", "b"], "'b'"),
            (["dequant", "a"], "--output is required"),
            (["warm", "--n", "64"], "--k is required"),
            ([*WARM, "--colour"], "--colour"),
            ([*WARM, "--json=1"], "takes no value"),
            ([*WARM, "--group"], "needs a value"),
            ([*WARM, "--group", "--json"], "needs a value"),
            *(([*WARM, "--n", n], f"'{n}'") for n in ["0", "-4", "1e3", "", "9" * 30]),
            ([*WARM, "--k", "100"], "100"),
            ([*WARM, "--group", "48"], "48"),
            ([*WARM, "--zeros", "99"], "99"),
            ([*WARM, "--zeros", "some"], "'some'"),
            ([*WARM, "--weight", "uint9"], "'uint9'"),
            ([*WARM, "--out", "f64"], "f16, bf16 or f32"),
            ([*WARM, "-j0"], "'0'"),
            *(([*WARM, "--m", m], f"'{m}'") for m in ["", "1,", "4..2", "1..", "-1", "1-4", "9" * 30]),
            ([*WARM, "--arch", "hopper"], "hopper"),
            ([*WARM, "--arch", "sm_80,"], "sm_"),
            ([*WARM, "--arch", "sm_75"], "sm_75"),
            ([*WARM, "--arch", "sm_80", "--backend", "wgmma"], "wgmma"),
            ([*SOURCE, "--arch", "sm_75"], "sm_75"),
            ([*SOURCE, "--kernel", "none"], "'none'"),
        ]:
            with self.subTest(arguments):
                self.refuses(arguments, phrase)

    def test_source_needs_no_compiler(self) -> None:
        self.hide_compiler()
        names = self.json(*SOURCE, "--list")["kernels"]
        small, large = self.json(*SOURCE), self.json(*SOURCE, "--m", 4096)
        self.assertNotEqual(small["name"], large["name"])
        for kernel in (small, large):
            self.assertIn(kernel["name"], names)
            self.assertIn(kernel["name"], kernel["source"])
            self.assertEqual(self.tool(*SOURCE, "--kernel", kernel["name"]).stdout, kernel["source"])

    def test_run_checks_its_input_before_it_seeks_a_gpu(self) -> None:
        run = ["run", Layer().write(self.folder / "model"), "--input", "x", "-o", "y"]
        self.refuses(run, "x: No such file")
        for name, tensor, phrase in [
            ("input", Tensor("F16", [1, 256], bytes(512)), "no tensor named x"),
            ("x", Tensor("I32", [1, 256], bytes(1024)), "x is I32"),
            ("x", Tensor("F16", [2, 128], bytes(512)), "takes [M, 256]"),
            ("x", Tensor("F16", [256], bytes(512)), "takes [M, 256]"),
        ]:
            write_tensors(self.folder / "x", {name: tensor})
            self.refuses(run, phrase)
        write_tensors(self.folder / "x", {"x": Tensor.matrix("F32", [[1e6] * 256])})
        self.refuses(run, "256 values of x are too large for f16", "no-driver.so", status=NO_GPU)
        self.assertFalse((self.folder / "y").exists())

    def test_warm_without_a_gpu_asks_for_a_target(self) -> None:
        self.refuses(["warm", "--n", 64, "--k", 256], "no-driver.so", "--arch", status=NO_GPU)

    def test_doctor(self) -> None:
        report = self.json("doctor", "--cache", "new/kernels.db", status=NO_GPU)
        self.assertIn("no-driver.so", report["driver"]["error"])
        self.assertRegex(report["nvrtc"]["version"], r"^1\d\.\d+$")
        self.assertEqual([report["gpus"], report["cache"]["exists"], report["cache"]["writable"]], [[], False, True])
        self.hide_compiler()
        self.assertIn("no-compiler.so", self.tool("doctor", status=NO_GPU).stdout)


if __name__ == "__main__":
    main()
