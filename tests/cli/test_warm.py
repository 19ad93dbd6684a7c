"""warm with the real NVRTC and no GPU."""

from typing import Any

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


if __name__ == "__main__":
    main()
