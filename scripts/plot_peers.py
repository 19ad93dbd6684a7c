"""Draws the results of `python scripts/peers --json FILE` as an SVG of time against M."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

# The row of the sums, its label, its colour and its line. Colour-blind readers can tell these colours apart.
LINES = [
    ("PyTorch int4 (bf16 only)", "PyTorch int4 (bf16)", "#cc79a7", "-"),
    ("cuBLAS fp16", "cuBLAS, fp16 weights", "#555555", "-"),
    ("GemLite, the faster", "GemLite", "#009e73", "-"),
    ("Marlin", "Marlin", "#d55e00", "-"),
    ("Humming, no overlap", "Humming, no overlap", "#e69f00", "--"),
    ("Humming", "Humming", "#e69f00", "-"),
    ("qkiln, no overlap", "qkiln, no overlap", "#0072b2", "--"),
    ("qkiln", "qkiln", "#0072b2", "-"),
    ("floor", "read floor", "#000000", ":"),
]
# Text stays text, which keeps the file small, and equal results give equal files.
STYLE: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "qkiln", "font.size": 9}


def draw(results: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes, sums = figure.subplots(), results["sums"]
    for name, label, colour, line in LINES:
        if any(row := sums.get(name, [])):
            width, marker = 2.2 if name == "qkiln" else 1.2, "." if line == "-" else ""
            times = [time or math.nan for time in row]
            axes.loglog(results["m"], times, line, color=colour, label=label, linewidth=width, marker=marker)
    axes.set_xticks(results["m"], [str(m) for m in results["m"]])
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    # A kernel that is meant for few tokens would otherwise squeeze the rest into half the height.
    if any(dense := sums.get("cuBLAS fp16", [])):
        axes.set_ylim(top=min(axes.get_ylim()[1], 3 * max(filter(None, dense))))
    axes.set(xlabel="M, tokens", ylabel="µs, summed over the layers")
    axes.set_title(f"{results['suite']}, 4-bit weights in groups of 128; {results['versions']['card']}")
    axes.grid(color="#e5e5e5", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file")
    parser.add_argument("plot", type=Path, help="the SVG file to write")
    options = parser.parse_args()
    results = json.loads(options.results.read_text())
    if not any(any(row) for row in results["sums"].values()):
        parser.error(f"{options.results} has no time for the whole suite")
    with matplotlib.rc_context(STYLE):
        draw(results).savefig(options.plot, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
