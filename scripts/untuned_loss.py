"""Measures how far the untuned plans are behind the tuned ones, on layers that the planner was not fitted to.

Keep these shapes out of every sweep for fit_costs. The GPU must be idle.
"""

import argparse
import json
import statistics
import subprocess

# N and K, drawn at random from the configs of published models: ten whole layers, and ten shards for 8 ranks.
WHOLE = "4096x8192 6912x2560 3072x9216 2560x6912 1024x8192 1536x4096 8192x24576 512x2048 3072x4096 5120x8192"
SHARDS = "2368x3584 8192x1024 3072x8192 1152x3072 3072x512 3200x5120 4096x192 4096x1024 128x3072 64x4096"
# Each is the first of a bucket, where the tile that served the last one is too low.
TOKENS = "1,9,17,33,65,129,257,513,1025"


def losses(tool: str, shape: str) -> dict[int, float]:
    """In per cent, by the top of each bucket, which is where `tune` measures."""
    n, k = shape.split("x")
    command = [tool, "tune", "--dry-run", "--json", "--n", n, "--k", k, "--m", TOKENS]
    rows = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["rows"]
    return {row["m"]: 100 * (row["untuned_us"] / row["tuned_us"] - 1) for row in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="qkiln", help="the qkiln program")
    tool = parser.parse_args().tool
    every: list[float] = []
    for shape in f"{WHOLE} {SHARDS}".split():
        by_m = losses(tool, shape)
        if not every:
            print(f"{'M':>12}" + "".join(f"{m:6}" for m in by_m))
        print(f"{shape:>12}" + "".join(f"{loss:6.1f}" for loss in by_m.values()), flush=True)
        every += by_m.values()
    print(f"{len(every)} untuned plans lose {statistics.mean(every):.1f}% on average, and {max(every):.1f}% at worst")


if __name__ == "__main__":
    main()
