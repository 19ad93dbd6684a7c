"""Writes translation units in which clang-tidy can read the kernel files as host C++, and prints their paths.

Each has a real kernel's constants and files, with the simulator's versions of the PTX wrappers.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SIMULATOR = ROOT / "tests/sim/kernel"
# The value of __CUDA_ARCH__, the target's suffix, and options that take different branches.
VARIANTS = [
    (900, "'a'", "--arch sm_90a"),
    (800, "0", "--arch sm_80 --zeros int --group 32 --act bf16 --experts 8 --act-order --gate clamped"),
]


def source(tool: str, options: str) -> str:
    command = [tool, "source", "--n", "4096", "--k", "4096", *options.split()]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def smallest_and_largest(names: list[str]) -> set[str]:
    """Of each kind of kernel, which is the second word of its name."""
    return {name for order in (names, names[::-1]) for name in {name.split("_")[1]: name for name in order}.values()}


def main(tool: str, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    kernels = shutil.copytree(ROOT / "kernel_src", folder / "kernel_src")
    for wrapper in kernels.glob("ptx/*"):
        wrapper.write_text("")
    for arch, suffix, options in VARIANTS:
        for name in sorted(smallest_and_largest(source(tool, f"{options} --list").split())):
            text = source(tool, f"{options} --kernel {name}")
            files = ["abi.h", "prelude.cuh", *re.findall(r'^#line 1 "(.*\.(?:cuh|h))"', text, re.MULTILINE)]
            paths = [SIMULATOR / file if (SIMULATOR / file).exists() else kernels / file for file in files]
            unit = folder / f"{name}.{arch}.cpp"
            unit.write_text(
                f"// NOLINTBEGIN\n#define __CUDA_ARCH__ {arch}\n#define SIM_ARCH_SUFFIX {suffix}\n"
                f"{text[: text.index('#line')]}// NOLINTEND\n" + "".join(f'#include "{path}"\n' for path in paths)
            )
            print(unit)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
