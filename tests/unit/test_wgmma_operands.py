"""test_wgmma_operands.py QKILN: no instruction may write a register that a running wgmma still reads.

The source never does so, but ptxas may give two values one register, and the simulator cannot see that.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

# Those whose decoders do least come first: there the compiler has most copies to remove.
FORMATS = [
    "--weight int8 --act int8 --group -1 --m 32,4096",
    "--weight e4m3 --act e4m3 --group -1 --m 32",
    "--weight e5m2 --group -1 --m 32",
    "--weight lut4 --group -1 --m 32",
    "--weight uint4 --act int8 --group -1 --m 32",
    "--weight uint4 --m 16",
    "--weight uint4 --experts 2 --top-k 1 --m 4096",
]


def main_loops(listing: str) -> list[list[str]]:
    """The instructions of each innermost loop that holds wgmmas, without their predicates."""
    instructions: list[str] = []
    labels = {}
    for line in listing.splitlines():
        if label := re.match(r"(\.L_x_\d+):", line):
            labels[label[1]] = len(instructions)
        elif instruction := re.search(r"/\*[0-9a-f]{4}\*/\s+(?:@!?U?P\d+ )?(.*?);", line):
            instructions.append(instruction[1])
    products = [i for i, text in enumerate(instructions) if "GMMA" in text]
    loops = []
    for end, text in enumerate(instructions):
        branch = re.search(r"BRA.*\((\.L_x_\d+)\)", text)
        if branch and products and labels[branch[1]] <= products[0] < end:
            loops.append(instructions[labels[branch[1]] : end])
            products = [i for i in products if i > end]
    assert loops and not products, "some wgmmas are in no loop"
    return loops


def written_by(instruction: str) -> set[int]:
    destination = re.match(r"(\S+) (?:P\w+, )?R(\d+),", instruction)
    if not destination:
        return set()
    opcode, first = destination[1], int(destination[2])
    count = 4 if ".128" in opcode else 2 if ".64" in opcode or "WIDE" in opcode or opcode == "CS2R" else 1
    return set(range(first, first + count))


def hazards(loop: list[str]) -> list[str]:
    """Goes round twice, as a wgmma may run on into the next trip."""
    committed: list[set[int]] = []
    issued: set[int] = set()
    found = []
    for instruction in loop * 2:
        if "GMMA" in instruction:
            first = int(re.findall(r"R\d+, R(\d+), gdesc", instruction)[0])
            issued |= set(range(first, first + 4))
            if "gsb0" in instruction:
                committed.append(issued)
                issued = set()
        elif "DEPBAR.LE gsb0" in instruction:
            pending = int(instruction.split(",")[1], 16)
            committed = committed[-pending:] if pending else []
        elif written_by(instruction) & issued.union(*committed):
            found.append(instruction)
    return found


class Operands(unittest.TestCase):
    def test_a_load_over_running_operands_is_found(self) -> None:
        load, product = "LDS.128 R88, [R2]", "IGMMA.64x32x32.S8.S8 R24, R88, gdesc[UR4], R24, gsb0"
        self.assertEqual(hazards([load, product, "WARPGROUP.DEPBAR.LE gsb0, 0x1"]), [load])
        self.assertEqual(hazards([load, product, "WARPGROUP.DEPBAR.LE gsb0, 0x0"]), [])

    def test_no_kernel_writes_running_operands(self) -> None:
        for flags in FORMATS:
            with self.subTest(flags), tempfile.TemporaryDirectory() as folder:
                command = [TOOL, "warm", "--arch", "sm_90a", "--n", "4096", "--k", "4096", *flags.split()]
                settings = {"QKILN_DUMP": folder, "QKILN_CACHE": f"{folder}/kernels.db"}
                subprocess.run(command, env=os.environ | settings, check=True, capture_output=True)
                cubins = sorted(Path(folder).glob("qk_wgmma*.cubin"))
                self.assertTrue(cubins)
                for cubin in cubins:
                    listing = subprocess.run(["nvdisasm", "-c", cubin], check=True, capture_output=True, text=True)
                    for loop in main_loops(listing.stdout):
                        self.assertEqual(hazards(loop), [], cubin.name)


if __name__ == "__main__":
    TOOL = sys.argv.pop(1)
    if not shutil.which("nvdisasm"):
        print("skipped: nvdisasm is not on the path; ./dev test fetches it")
        sys.exit(77)
    unittest.main()
