"""Measures how far the untuned plans are behind the tuned ones, on layers that the planner was not fitted to.

It takes the first M of every bucket. draw_layers.py keeps these shapes out of its layers. The GPU must be idle.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
from collections import defaultdict

# N and K, drawn at random from the configs of published models: twenty whole layers, and twenty shards for 8 ranks.
WHOLE = (
    "4096x11008 9216x4096 3840x2560 21504x5376 4096x1536 2560x2560 768x2048 24576x8192 3584x18944 1024x4096 "
    "3072x9216 512x2880 5120x2880 7168x33792 8192x24576 2560x6912 8192x5376 5120x8192 7168x18432 4096x8192"
)
SHARDS = (
    "192x4096 3424x5120 5120x1728 1280x2560 3456x5120 4096x1792 2048x5120 320x2560 12288x4608 3072x192 "
    "8192x1024 7168x4224 7168x2304 64x2880 4224x7168 360x2880 2880x512 2368x3584 3072x8192 640x2880"
)
ANY_M = 2**30
# In per cent. Of so many brief races the worst are partly noise, so `qkiln tune` decides those that seem to lose more.
DOUBTFUL = 10


def shape(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 4096x11008")
    return match[1], match[2]


SHAPES = [shape(text) for text in f"{WHOLE} {SHARDS}".split()]


def output_of(command: list[str], text: str = "") -> str:
    try:
        return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"{command[0]} failed: {error}")


def brief_losses(timer: str, n: str, k: str) -> dict[int, float]:
    """In per cent, by M."""
    races: dict[int, list[float]] = defaultdict(list)
    for line in output_of([timer, "--every-bucket"], f"uint4,0,{n},{k},{ANY_M},1\n").splitlines():
        fields = line.split(",")
        races[int(fields[4])].append(float(fields[-1]))
    if not races:
        sys.exit(f"{timer} gave no times for {n}x{k}")
    return {m: 100 * (times[0] / min(times) - 1) for m, times in races.items()}


def tuned_losses(tool: str, n: str, k: str, tokens: list[int]) -> dict[int, float]:
    """Likewise."""
    command = [tool, "tune", "--dry-run", "--exact-m", "--json", "--n", n, "--k", k, "--m", ",".join(map(str, tokens))]
    return {row["m"]: 100 * (row["untuned_us"] / row["tuned_us"] - 1) for row in json.loads(output_of(command))["rows"]}


def summary(losses: list[float]) -> str:
    return f"{len(losses)} untuned plans lose {statistics.mean(losses):.1f}% on average, {max(losses):.1f}% at worst"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="qkiln", help="the qkiln program")
    parser.add_argument("--timer", default="time_plans", help="the program of tests/planner/time_plans.c")
    parser.add_argument("shapes", nargs="*", type=shape, default=SHAPES, metavar="NxK", help="in place of its own")
    options = parser.parse_args()
    every: list[float] = []
    for n, k in options.shapes:
        losses = brief_losses(options.timer, n, k)
        if doubtful := [m for m, loss in losses.items() if loss > DOUBTFUL]:
            losses |= tuned_losses(options.tool, n, k, doubtful)
        worst = max(losses, key=losses.__getitem__)
        print(f"{n:>5}x{k:<5}: {summary(list(losses.values()))}, at M = {worst}; {len(doubtful)} tuned", flush=True)
        every += losses.values()
    print(summary(every))


if __name__ == "__main__":
    main()
