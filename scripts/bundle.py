"""Gathers in one folder what a GPU machine needs to run the tests and benchmarks.

The programs are those that ctest's `gpu` tests name, and those of its `benchmark` entries, which are not run.
"""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
MAX_BYTES = 40 * 10**6
# The other machine's own: its C and C++ run-time libraries, and the driver.
HOST_LIBRARY = re.compile(r"lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|cuda)\.so")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def labelled_tests(build: Path, label: str) -> list[dict[str, Any]]:
    listing = output_of("ctest", "--test-dir", build, "-L", f"^{label}$", "--show-only=json-v1")
    tests: list[dict[str, Any]] = json.loads(listing[listing.index("{") :])["tests"]
    for test in tests:
        if "command" not in test:
            sys.exit(f"bundle: the program of {test['name']} has not been built")
    return tests


class Bundle:
    def __init__(self, build: Path, folder: Path) -> None:
        self.build = build
        self.folder = folder

    def add_file(self, source: Path, place: Path) -> None:
        """Copies a file; a program or library loses its debug information and brings its libraries."""
        target = self.folder / place
        if target.exists():
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
        if not source.read_bytes().startswith(b"\x7fELF"):
            return
        output_of("strip", "--strip-debug", target)
        for name, path in re.findall(r"^\s*(\S+) => (/.*) \(0x", output_of("ldd", source), re.MULTILINE):
            if not HOST_LIBRARY.match(name):
                self.add_file(Path(path), Path("lib", name))

    def add_sources(self, path: Path) -> None:
        """A Python script brings the modules beside it, and a folder its contents."""
        files = path.parent.glob("*.py") if path.suffix == ".py" else [path, *path.rglob("*")]
        for file in files:
            if file.is_file():
                self.add_file(file, "source" / file.relative_to(ROOT))

    def relocate(self, word: str) -> str:
        """Adds what a word of a command names, and spells the word for the bundle's shell script."""
        prefix, value = re.split(r"(?=/)|$", word, maxsplit=1)
        path = Path(value)
        if path.is_relative_to(self.build):
            place = path.relative_to(self.build)
            if path.is_file():
                self.add_file(path, place)
        elif not prefix and re.fullmatch(r"python[\d.]*", path.name):
            return "python3"
        elif path.is_relative_to(ROOT):
            place = "source" / path.relative_to(ROOT)
            self.add_sources(path)
        elif not prefix and path.parent.name == "bin":
            return shlex.quote(path.name)
        else:
            return shlex.quote(word)
        return f'{shlex.quote(prefix) if prefix else ""}"$bundle"/{shlex.quote(str(place))}'

    def add_test(self, test: dict[str, Any]) -> str:
        """Returns the line that runs it."""
        properties = {entry["name"]: entry["value"] for entry in test["properties"]}
        settings = [entry for entry in properties.get("ENVIRONMENT", []) if not entry.startswith("QKILN_CACHE=")]
        words = map(self.relocate, [*settings, *test["command"]])
        return f"gpu_test {shlex.quote(test['name'])} env {' '.join(words)}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--vectors", type=Path, required=True)
    parser.add_argument("--configs", type=Path, required=True)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    build, folder = options.build.resolve(), options.folder
    tests = labelled_tests(build, "gpu")

    shutil.rmtree(folder, ignore_errors=True)
    bundle = Bundle(build, folder)
    bundle.add_file(ROOT / "scripts/bundle_run.sh", Path("run"))
    bundle.add_file(build / "qkiln", Path("qkiln"))
    for library in build.glob("libqkiln*.so.?"):
        bundle.add_file(library, Path("lib", library.name))
    (folder / "gpu_tests.sh").write_text("".join(map(bundle.add_test, tests)))
    for benchmark in labelled_tests(build, "benchmark"):
        bundle.add_test(benchmark)
    for name, samples in [("vectors", options.vectors), ("configs", options.configs)]:
        if samples.is_dir():
            shutil.copytree(samples, folder / name, copy_function=shutil.copyfile)
            output_of("chmod", "-R", "u+w", folder / name)

    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    print(f"{folder}: {len(tests)} GPU tests, {size / 1e6:.1f} MB")
    if size > MAX_BYTES:
        sys.exit(f"bundle: that is more than the {MAX_BYTES // 10**6} MB allowed")


if __name__ == "__main__":
    main()
