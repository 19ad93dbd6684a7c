"""Prints layers for tests/planner/time_plans.c, as FORMAT,EXPERTS,N,K,M,WEIGHT: the suites', then random ones."""

import argparse
import math
import random
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from untuned_loss import SHAPES

LLAMA_8B = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)]
LLAMA_70B = [(10240, 8192), (8192, 8192), (57344, 8192), (8192, 28672)]
# The format, its gate, the experts, those that a token chooses, the hidden size and an expert's width.
MIXTURES = [
    ("uint4", "silu", 8, 2, 4096, 14336),
    ("uint4", "silu", 128, 8, 2048, 768),
    ("mxfp4+bf16", "clamped", 32, 4, 2880, 2880),
]
USUAL = ["uint4", "uint4-zeros", "uint4+bf16"]
OTHERS = (
    "uint4-float-zeros uint4-act-order uint1 uint2 uint3 uint5 uint6 uint8 int8-channel e4m3-channel fp8-block mxfp4 "
    "nvfp4 nf4 bnb-nf4 lut4 lut3 q4_0 q4_k q6_k q8_0 w8a8-int8 w8a8-e4m3 w8a8-block w4a8-channel w4a8-g128 w2a8 "
    "uint2-g256 e5m2-channel mxfp8 mxfp6 lut8 lut2 lut1 q2_k q3_k iq4_xs q5_k w4a8-e4m3 w1a8"
)
OF_EXPERTS = ["uint4", "uint4+silu", "mxfp4+bf16", "fp8-block+silu"]
# Of multiply-adds and of weights. Longer launches would take most of the time, and plans differ little there.
MOST_WORK, MOST_WEIGHTS = 1.5e11, 1.5e9


class Layer(NamedTuple):
    format: str
    experts: int
    n: int
    k: int
    m: int
    weight: int = 1


def suites() -> Iterator[Layer]:
    for name, (n, k), m in product(USUAL, LLAMA_8B + LLAMA_70B, (1, 16, 32, 64, 128, 256, 1024, 4096)):
        yield Layer(name, 0, n, k, m, 12)
    for name, (n, k), m in product(OTHERS.split(), LLAMA_8B, (1, 16, 1024)):
        yield Layer(name, 0, n, k, m, 2)
    for (name, gate, experts, chosen, hidden, width), tokens in product(MIXTURES, (1, 16, 64, 4096)):
        yield Layer(f"{name}+{gate}", experts, 2 * width, hidden, chosen * tokens, 12)
        yield Layer(name, experts, hidden, width, chosen * tokens, 12)


def size(dice: random.Random, spans: dict[tuple[int, int], int], units: list[int]) -> int:
    """Picks a span by its odds, in which every doubling is as likely."""
    (least, most), unit = dice.choices(list(spans), list(spans.values()))[0], dice.choice(units)
    return max(round(least * math.pow(most / least, dice.random()) / unit), math.ceil(least / unit)) * unit


def any_layer(dice: random.Random) -> Layer:
    n = size(dice, {(64, 1024): 2, (1024, 8192): 5, (8192, 60000): 3}, [64, 128, 256, 512, 1024])
    k = size(dice, {(128, 2048): 1, (2048, 30000): 3}, [128, 256, 256, 512, 1024])
    m = size(dice, {(5, 300): 12, (257, 1500): 7, (1500, 11328): 4}, [1])
    kind = dice.choices(["experts", "narrow", "large x", "thin", "usual", "other"], [4, 12, 6, 4, 56, 18])[0]
    if kind == "narrow":  # Their times jump with the count of clusters, so each count needs its own races.
        return Layer("uint4", 0, size(dice, {(64, 1024): 1}, [64]), k, dice.randint(129, 1280))
    if kind == "large x":  # Of 16 to 48 MB, in which range L2 stops keeping it, sooner under some plans than others.
        k = max(k, 2048)
        return Layer("uint4", 0, size(dice, {(64, 512): 1}, [64]), k, dice.randint(8_000_000, 24_000_000) // k)
    if kind == "thin":  # Low tiles serve these up to a great M.
        return Layer("uint4", 0, size(dice, {(64, 384): 1}, [64]), k, dice.randint(1025, 11264))
    if kind == "experts":
        experts = dice.choice([8, 16, 32, 64, 128, 256])
        return Layer(dice.choice(OF_EXPERTS), experts, n, k, size(dice, {(1, 256 * experts): 1}, [1, 2, 4, 8]))
    return Layer(dice.choice([*USUAL, "uint4-act-order"] if kind == "usual" else OTHERS.split()), 0, n, k, m)


def is_wanted(layer: Layer) -> bool:
    weights = layer.n * layer.k
    small = weights * max(layer.m, 100) < MOST_WORK and weights * layer.experts < MOST_WEIGHTS
    whole_blocks = layer.k % 256 == 0 or not layer.format.endswith(("_k", "_xs"))
    return small and whole_blocks and (str(layer.n), str(layer.k)) not in SHAPES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="of random layers")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--suffix", choices=["+mma", "+invariant"], default="", help="for every format")
    options = parser.parse_args()
    dice, layers = random.Random(options.seed), list(suites())
    total = len(layers) + options.count
    while len(layers) < total:
        if is_wanted(layer := any_layer(dice)):
            layers.append(layer)
    for layer in layers:
        print(layer.format + options.suffix, *layer[1:], sep=",")


if __name__ == "__main__":
    main()
