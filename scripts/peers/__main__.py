"""Times qkiln beside Humming, GemLite, Marlin, PyTorch's int4 kernel, cuBLAS and the read floor, by one method.

The weights have 4 bits and are symmetric, in groups of 128, and x is fp16. docs/performance.md gives the method. Run it
as `python scripts/peers`, after `pip install humming-kernels gemlite accelerate logbar ninja pypcre` and
`pip install --no-deps gptqmodel`, which holds Marlin and takes minutes to compile it with nvcc the first time. A peer
that is missing, wrong or too slow to start is reported, and the rest are still timed. Nothing else may use the GPU
meanwhile, except under --warm-only.
"""

import argparse
import json
import sys
from pathlib import Path

import report
import workers
from contenders import CONTENDERS
from timing import Trial

SUITES = {
    "llama3-8b": [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)],
    "llama3-70b": [(10240, 8192), (8192, 8192), (57344, 8192), (8192, 28672)],
}


def token_counts(text: str) -> list[int]:
    counts = sorted({int(word) for word in text.split(",")})
    if counts[0] < 1:
        raise argparse.ArgumentTypeError("each M must be at least 1")
    return counts


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("peers", None, __doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    libraries = list(dict.fromkeys(contender.library for contender in CONTENDERS))
    parser.add_argument("--suite", choices=SUITES, default="llama3-8b", help="the layers")
    parser.add_argument("--m", type=token_counts, default="1,16,32,64,128,256,1024,4096", help="numbers of tokens")
    parser.add_argument("--only", nargs="+", choices=libraries, default=libraries, help="what to time")
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to write the results, for plot_peers.py")
    warming = parser.add_mutually_exclusive_group()
    warming.add_argument("--warm-only", action="store_true", help="compile and check every kernel, and time none")
    warming.add_argument("--no-warm", action="store_true", help="only time, after a run with --warm-only")
    parser.add_argument("--warm-limit", type=float, default=600, help="seconds for all the compiles")
    parser.add_argument("--time-limit", type=float, default=600, help="seconds for all the timing")
    parser.add_argument("--step-limit", type=float, default=30, help="seconds, in the timing, for one peer at one size")
    options = parser.parse_args()
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent}")
    return options


def main() -> None:
    options = parse_options()
    contenders = [contender for contender in CONTENDERS if contender.library in options.only]
    layers = SUITES[options.suite]
    trials = [Trial(c.name, n, k, m) for n, k in layers for m in options.m for c in contenders]
    outcomes: workers.Outcomes = {}
    if not options.no_warm:
        outcomes = workers.warm(trials, options.m, options.warm_limit)
    versions: dict[str, str] = {}
    if not options.warm_only:
        outcomes = {trial: outcome for trial, outcome in outcomes.items() if "failure" in outcome}
        remaining = [trial for trial in trials if trial not in outcomes]
        outcomes |= workers.measure(remaining, options.m, options.time_limit, options.step_limit, versions)
    results = report.gather(options.suite, versions, contenders, {trial: outcomes[trial] for trial in trials})
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    if not options.warm_only:
        report.print_times(results)
    if report.print_failures(results):
        sys.exit(1)


if __name__ == "__main__":
    main()
