"""Measures how far the untuned plans are behind the tuned ones, on layers that the planner was not fitted to.

It takes the first M of every bucket. draw_layers.py keeps these shapes out of its layers. The GPU must be idle.
"""

import argparse
import json
import statistics
import subprocess
from collections import defaultdict

# N and K, drawn at random from the configs of published models: ten whole layers, and ten shards for 8 ranks.
WHOLE = "4096x11008 9216x4096 3840x2560 21504x5376 4096x1536 2560x2560 768x2048 24576x8192 3584x18944 1024x4096"
SHARDS = "192x4096 3424x5120 5120x1728 1280x2560 3456x5120 4096x1792 2048x5120 320x2560 12288x4608 3072x192"
ANY_M = 2**30
# In per cent. Of so many brief races the worst are partly noise, so `qkiln tune` decides those that seem to lose more.
DOUBTFUL = 10


def brief_losses(timer: str, n: str, k: str) -> dict[int, float]:
    """In per cent, by M."""
    layer = f"uint4,0,{n},{k},{ANY_M},1\n"
    sweep = subprocess.run([timer, "--every-bucket"], input=layer, stdout=subprocess.PIPE, text=True, check=True).stdout
    races: dict[int, list[float]] = defaultdict(list)
    for line in sweep.splitlines():
        fields = line.split(",")
        races[int(fields[4])].append(float(fields[-1]))
    return {m: 100 * (times[0] / min(times) - 1) for m, times in races.items()}


def tuned_losses(tool: str, n: str, k: str, tokens: list[int]) -> dict[int, float]:
    """Likewise."""
    command = [tool, "tune", "--dry-run", "--exact-m", "--json", "--n", n, "--k", k, "--m", ",".join(map(str, tokens))]
    rows = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["rows"]
    return {row["m"]: 100 * (row["untuned_us"] / row["tuned_us"] - 1) for row in rows}


def summary(losses: list[float]) -> str:
    return f"{len(losses)} untuned plans lose {statistics.mean(losses):.1f}% on average, {max(losses):.1f}% at worst"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="qkiln", help="the qkiln program")
    parser.add_argument("--timer", default="time_plans", help="the program of tests/planner/time_plans.c")
    parser.add_argument("shapes", nargs="*", default=f"{WHOLE} {SHARDS}".split(), metavar="NxK", help="other layers")
    options = parser.parse_args()
    every: list[float] = []
    for shape in options.shapes:
        n, k = shape.split("x")
        losses = brief_losses(options.timer, n, k)
        if doubtful := [m for m, loss in losses.items() if loss > DOUBTFUL]:
            losses |= tuned_losses(options.tool, n, k, doubtful)
        worst = max(losses, key=losses.__getitem__)
        print(f"{shape:>10}: {summary(list(losses.values()))}, at M = {worst}; {len(doubtful)} tuned", flush=True)
        every += losses.values()
    print(summary(every))


if __name__ == "__main__":
    main()
