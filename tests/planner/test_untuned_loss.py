"""Runs scripts/planner/untuned_loss.py on stand-ins for the two programs that need a GPU."""

import lzma
import runpy
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
SCRIPT = HERE.parent.parent / "scripts/planner/untuned_loss.py"
# The untuned plan comes first, and loses 0%, 5% and 50%.
SWEEP = "".join(
    f"uint4,0,64,128,{m},1,plan,{us}\n" for m, us in [(1, 2), (1, 3), (9, 2.1), (9, 4), (9, 2), (17, 3), (17, 2)]
)
TUNE = """case "$*" in *"--n 64 --k 128 --m 17") echo '{"rows": [{"m": 17, "untuned_us": 5, "tuned_us": 4}]}';; esac"""


def run(timer: str, *shapes: str) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        for name, body in [("timer", timer), ("tool", TUNE)]:
            Path(folder, name).write_text(f"#!/bin/sh\n{body}\n")
            Path(folder, name).chmod(0o755)
        command = [sys.executable, str(SCRIPT), "--timer", f"{folder}/timer", "--tool", f"{folder}/tool", *shapes]
        return subprocess.run(command, capture_output=True, text=True, check=False)


class UntunedLoss(unittest.TestCase):
    def test_tune_decides_only_the_doubtful_races(self) -> None:
        output = run(f"printf '{SWEEP}'", "64x128").stdout
        self.assertIn("3 untuned plans lose 10.0% on average, 25.0% at worst, at M = 17; 1 tuned", output)

    def test_faults_are_named(self) -> None:
        for timer, last_shape, cause in [
            (f"printf '{SWEEP}'", "64X128", "'64X128' is not a shape"),
            ("true", "64x128", "gave no times for 64x128"),
            ("exit 3", "64x128", "timer failed"),
        ]:
            with self.subTest(cause):
                result = run(timer, "64x128", last_shape)
                self.assertNotEqual(result.returncode, 0)
                self.assertEqual(result.stdout, "")
                self.assertIn(cause, result.stderr.splitlines()[-1])

    def test_no_sweep_has_a_shape_that_judges(self) -> None:
        judging = {f"0,{n},{k}" for n, k in runpy.run_path(str(SCRIPT))["SHAPES"]}
        for card in ["h100", "h200"]:
            with lzma.open(HERE / f"{card}.csv.xz", "rt") as sweep:
                self.assertFalse(judging & {",".join(line.split(",")[1:4]) for line in sweep})


if __name__ == "__main__":
    unittest.main()
