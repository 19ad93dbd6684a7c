"""Runs the tool in a scratch folder. Each test file is a script that takes the tool's path."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

from checkpoints import read_tensor

DONE, FAILED, BAD_INPUT, NO_GPU, SKIPPED = 0, 1, 2, 3, 77
TOOL = Path(sys.argv[1]).resolve()
VECTORS = Path(os.environ.get("QKILN_VECTORS", Path(__file__).resolve().parents[3] / "shared/vectors"))
VECTOR_FOLDERS = sorted(file.parent for file in VECTORS.glob("*/expected.safetensors"))
CONFIGS = Path(os.environ.get("QKILN_CONFIGS", VECTORS.parent / "configs"))
needs_vectors = unittest.skipUnless(VECTOR_FOLDERS, "QKILN_VECTORS names no folder of vectors")
needs_configs = unittest.skipUnless(CONFIGS.is_dir(), "QKILN_CONFIGS names no folder")


class ToolTest(unittest.TestCase):
    """Unless a test uses the device, it gets no driver and an empty cache, whatever the machine has."""

    uses_device = False

    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="qkiln-cli-")
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.environment = dict(os.environ)
        self.environment.pop("QKILN_CACHE_READONLY", None)
        self.environment.setdefault("QKILN_CACHE", str(self.folder / "kernels.db"))
        if not self.uses_device:
            self.environment["QKILN_CACHE"] = str(self.folder / "kernels.db")
            self.environment["QKILN_CUDA_LIB"] = str(self.folder / "no-driver.so")

    def hide_compiler(self) -> None:
        self.environment["QKILN_NVRTC_LIB"] = str(self.folder / "no-compiler.so")

    def tool(self, *arguments: object, status: int = DONE) -> subprocess.CompletedProcess[str]:
        command = [str(TOOL), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", env=self.environment, cwd=self.folder)
        self.assertEqual(result.returncode, status, f"{command}\n{result.stdout}{result.stderr}")
        return result

    def json(self, *arguments: object, status: int = DONE) -> dict[str, Any]:
        result: dict[str, Any] = json.loads(self.tool(*arguments, "--json", status=status).stdout)
        return result

    def dequant(self, model: Path, *arguments: object) -> list[list[float]]:
        self.tool("dequant", model, *arguments, "-o", "w.safetensors")
        weight = read_tensor(self.folder / "w.safetensors", "weight")
        self.assertEqual(weight.dtype, "F32")
        return weight.rows()

    def check(self, model: Path, expected: list[list[float]], *arguments: object) -> None:
        self.assertTrue(self.dequant(model, *arguments) == expected, f"the weights differ for {arguments}")

    def refuses(self, arguments: list[Any], *phrases: str, status: int = BAD_INPUT) -> None:
        result = self.tool(*arguments, status=status)
        self.assertEqual(result.stdout, "")
        for phrase in phrases:
            self.assertIn(phrase, result.stderr)


def skip_without_a_gpu() -> None:
    doctor = subprocess.run([TOOL, "doctor"], capture_output=True, text=True, check=False)
    if doctor.returncode == NO_GPU:
        print(f"{doctor.stdout}skipped: there is no usable GPU")
        sys.exit(SKIPPED)


def main() -> None:
    unittest.main(argv=[sys.argv[0], "-v", *sys.argv[2:]])
