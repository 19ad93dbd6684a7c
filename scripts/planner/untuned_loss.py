"""Measures how far the untuned plans are behind the tuned ones, on layers that the planner was not fitted to.

draw_layers.py keeps these shapes out of its layers. The GPU must be idle.
"""

import argparse
import json
import statistics
import subprocess

# N and K, drawn at random from the configs of published models: ten whole layers, and ten shards for 8 ranks.
WHOLE = "4096x11008 9216x4096 3840x2560 21504x5376 4096x1536 2560x2560 768x2048 24576x8192 3584x18944 1024x4096"
SHARDS = "192x4096 3424x5120 5120x1728 1280x2560 3456x5120 4096x1792 2048x5120 320x2560 12288x4608 3072x192"
# Each is the first of a bucket: one more than a height of tile, or than two or four of the highest.
TOKENS = "1,9,17,33,65,97,129,193,257,513,1025"


def losses(tool: str, shape: str, tokens: str) -> dict[int, float]:
    """In per cent, by M."""
    n, k = shape.split("x")
    command = [tool, "tune", "--dry-run", "--exact-m", "--json", "--n", n, "--k", k, "--m", tokens]
    rows = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["rows"]
    return {row["m"]: 100 * (row["untuned_us"] / row["tuned_us"] - 1) for row in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="qkiln", help="the qkiln program")
    parser.add_argument("--m", default=TOKENS, help="numbers of tokens, as `qkiln tune` takes them")
    options = parser.parse_args()
    every: list[float] = []
    for shape in f"{WHOLE} {SHARDS}".split():
        by_m = losses(options.tool, shape, options.m)
        if not every:
            print(f"{'M':>12}" + "".join(f"{m:6}" for m in by_m))
        print(f"{shape:>12}" + "".join(f"{loss:6.1f}" for loss in by_m.values()), flush=True)
        every += by_m.values()
    print(f"{len(every)} untuned plans lose {statistics.mean(every):.1f}% on average, and {max(every):.1f}% at worst")


if __name__ == "__main__":
    main()
