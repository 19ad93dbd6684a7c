"""What runs on the GPU: the check and the timing, as in src/harness/timing.c."""

import dataclasses
import random
import statistics
import sys
import traceback
from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

import torch
from contenders import BY_NAME
from layer import Layer, Rotation
from torch import Tensor

REPLAYS = 5
# Over the reference's root mean square. They allow for bf16, and for hundreds of partial sums that are added in fp16.
TYPICAL_ERROR, WORST_ERROR = 0.02, 0.25


class Trial(NamedTuple):
    name: str
    n: int
    k: int
    m: int


# Takes the kind of news and its content.
Tell = Callable[[str, Any], None]


@dataclasses.dataclass
class Lane:
    graph: torch.cuda.CUDAGraph
    launches: int
    # The graph has only its address.
    x: Tensor
    error: float | None


def checked_error(y: Tensor, reference: Tensor) -> float:
    if y.shape != reference.shape:
        raise ValueError(f"wrong result: its shape is {list(y.shape)}")
    errors, size = y - reference, reference.norm().item()
    typical, worst = errors.norm().item() / size, errors.abs_().max().item() * errors.numel() ** 0.5 / size
    # Negated, so that NaN fails.
    if not (typical <= TYPICAL_ERROR and worst <= WORST_ERROR):
        raise ValueError(f"wrong result: off by {typical:.3g} of a typical value on average, and {worst:.3g} at worst")
    return float(typical)


def open_lane(rotation: Rotation, x: Tensor, reference: Tensor) -> Lane:
    """The result that is checked comes from the graph that is timed."""
    launches = -(-(24 if len(x) < 1024 else 4) // len(rotation)) * len(rotation)
    # A launch with overlap may read its weights before the kernel that copied them has ended.
    torch.cuda.synchronize()
    rotation[0](x)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="relaxed")
    try:
        # Each result is dropped at once, so that all launches write to the same memory.
        for index in range(launches - 1):
            rotation[index % len(rotation)](x)
        y = rotation[-1](x)
    finally:
        graph.capture_end()
    graph.replay()
    torch.cuda.synchronize()
    return Lane(graph, launches, x, None if y is None else checked_error(y, reference))


def time_interleaved(lanes: dict[Trial, Lane]) -> dict[Trial, float]:
    """The host runs ahead, so a replay starts where the last ended. The first round only warms up.

    A replay inherits the clock that the one before it left, so each round has another order.
    """
    shuffler = random.Random(1)
    order = [trial for _ in range(1 + REPLAYS) for trial in shuffler.sample(list(lanes), len(lanes))]
    ends = [torch.cuda.Event(enable_timing=True) for _ in order]
    for trial, end in zip(order, ends, strict=True):
        lanes[trial].graph.replay()
        end.record()
    torch.cuda.synchronize()
    milliseconds: dict[Trial, list[float]] = {trial: [] for trial in lanes}
    for index in range(len(lanes), len(order)):
        milliseconds[order[index]].append(ends[index - 1].elapsed_time(ends[index]))
    return {trial: 1e3 * statistics.median(times) / lanes[trial].launches for trial, times in milliseconds.items()}


def describe(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"missing: {error}"
    traceback.print_exception(error, limit=-4)
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]


def run_size(layer: Layer, trials: list[Trial], rotations: dict[str, Rotation | str], tell: Tell) -> None:
    """One layer at one M. `rotations` keeps each contender's weights, or why it has none."""
    x = torch.randn(trials[0].m, layer.k, dtype=torch.float16, device="cuda")
    reference, lanes = layer.reference(x), {}
    for trial in trials:
        tell("busy", trial)
        contender = BY_NAME[trial.name]
        try:
            if trial.name not in rotations:
                rotations[trial.name] = contender.prepare(layer)
            if isinstance(rotation := rotations[trial.name], str):
                tell("outcome", (trial, {"failure": rotation}))
            else:
                lanes[trial] = open_lane(rotation, x.to(contender.dtype), reference)
        except Exception as error:
            rotations.setdefault(trial.name, failure := describe(error))
            tell("outcome", (trial, {"failure": failure}))
            # After a fault on the GPU this raises too, and ends a process that can do no more.
            torch.cuda.synchronize()
    tell("busy", None)
    times = time_interleaved(lanes) if layer.timed else {}
    for trial, lane in lanes.items():
        tell("outcome", (trial, {"us": times.get(trial), "error": lane.error}))


def run(trials: list[Trial], sizes: list[int], timed: bool, tell: Tell) -> None:
    """The trials are in order of layer, and then of M."""
    torch.set_grad_enabled(False)
    # The default stream cannot be captured.
    torch.cuda.set_stream(torch.cuda.Stream())
    tell("versions", {"card": torch.cuda.get_device_name(), "torch": str(torch.__version__)})
    for (n, k), of_layer in groupby(trials, lambda trial: (trial.n, trial.k)):
        layer = Layer(n, k, sizes, timed)
        rotations: dict[str, Rotation | str] = {}
        for _, of_size in groupby(of_layer, lambda trial: trial.m):
            run_size(layer, list(of_size), rotations, tell)
            torch.cuda.empty_cache()
        names = sys.modules.keys() & {"qkiln", "humming", "gemlite", "gptqmodel", "triton"}
        tell("versions", {name: getattr(sys.modules[name], "__version__", "unknown") for name in sorted(names)})
