"""Sums, ratios and tables. A figure that lacks any of its parts is left out."""

from collections import defaultdict
from typing import Any

from contenders import PEERS, Contender
from workers import Outcomes

# A figure for each M.
Row = list[float | None]

BEST = {True: "best peer", False: "best peer, no overlap"}
RATIOS = [
    (BEST[True], "qkiln"),
    (BEST[False], "qkiln, no overlap"),
    ("qkiln", "floor"),
    ("qkiln, no overlap", "floor, no overlap"),
    ("qkiln", "cuBLAS fp16"),
]


def least(rows: list[Row]) -> Row:
    return [min(filter(None, column), default=None) for column in zip(*rows, strict=True)]


def total(rows: list[Row]) -> Row:
    return [sum(filter(None, column)) if all(column) else None for column in zip(*rows, strict=True)]


def gather(suite: str, versions: dict[str, str], contenders: list[Contender], outcomes: Outcomes) -> dict[str, Any]:
    """The best peer is chosen for each layer and M, so its sum may be less than any one peer's."""
    layers: dict[str, dict[str, Row]] = defaultdict(lambda: defaultdict(list))
    for trial, outcome in outcomes.items():
        layers[f"{trial.n}x{trial.k}"][trial.name].append(outcome.get("us"))
    for rows in layers.values():
        for overlap, name in BEST.items():
            if peers := [rows[c.name] for c in contenders if c.library in PEERS and (overlap or not c.overlap)]:
                rows[name] = least(peers)
        if variants := [rows[c.name] for c in contenders if c.library == "gemlite"]:
            rows["GemLite, the faster"] = least(variants)
    return {
        "suite": suite,
        "versions": versions,
        "m": sorted({trial.m for trial in outcomes}),
        "sums": {name: total([rows[name] for rows in layers.values()]) for name in next(iter(layers.values()))},
        "layers": layers,
        "trials": [trial._asdict() | outcome for trial, outcome in outcomes.items()],
    }


def ratio(rows: dict[str, Row], over: str, under: str) -> Row:
    return [a / b if a and b else None for a, b in zip(rows.get(over, []), rows.get(under, []), strict=False)]


def print_row(title: str, row: Row, decimals: int) -> None:
    print(f"{title:42}" + "".join(f"{'-':>9}" if value is None else f"{value:9.{decimals}f}" for value in row))


def print_times(results: dict[str, Any]) -> None:
    print("Microseconds a launch;", ", ".join(f"{name} {version}" for name, version in results["versions"].items()))
    for title, rows in (results["layers"] | {f"{results['suite']}, summed": results["sums"]}).items():
        print()
        print_row(f"{title}; M =", results["m"], 0)
        summed = rows is results["sums"]
        for name in rows if summed else dict.fromkeys(trial["name"] for trial in results["trials"]):
            print_row(name, rows[name], 1)
        for over, under in RATIOS if summed else RATIOS[:2]:
            if any(row := ratio(rows, over, under)):
                print_row(f"{over} / {under}", row, 2)
    print()
    for over, under in RATIOS[:2]:
        for shape, rows in results["layers"].items():
            ratios = zip(results["m"], ratio(rows, over, under), strict=False)
            if behind := [f"{m} ({value:.2f})" for m, value in ratios if value and value <= 1]:
                print(f"{under}: not ahead on {shape} at M = {', '.join(behind)}")


def print_failures(results: dict[str, Any]) -> bool:
    sizes: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for trial in results["trials"]:
        if "failure" in trial:
            sizes[trial["name"], trial["failure"]][f"{trial['n']}x{trial['k']}"].append(str(trial["m"]))
    for (name, failure), layers in sizes.items():
        places = "; ".join(f"{shape} at M = {','.join(tokens)}" for shape, tokens in layers.items())
        everywhere = sum(map(len, layers.values())) == len(results["layers"]) * len(results["m"])
        print(f"No time for {name} ({'anywhere' if everywhere else places}): {failure}")
    return bool(sizes)
