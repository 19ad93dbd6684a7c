"""Fits the planner's correction to what tests/planner/list_traits.c prints, and prints a new src/plan/network.c."""

import argparse
import sys
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

# As in src/plan/correction.h.
FIRST_UNITS, SECOND_UNITS = 64, 32
STEPS, RACES_IN_A_STEP, RATE, DECAY, OUTPUT_SCALE = 20000, 512, 0.01, 1e-4, 0.2
# The weight of the estimates' own error. Each race has one choice but many times, so those teach more about new shapes.
HONESTY = 100
# How much more an estimate that is too low costs than one that is too high. Cliffs come from those, so a plan whose
# times scatter should seem slower than its mean.
CAUTION = 4
# What a plan must gain over the prices' choice to be worth learning. Less is noise, of which there is more in launches
# that are long enough to meet the power limit.
LEAST_GAIN, LEAST_LONG_GAIN, LONG_MICROSECONDS = 0.025, 0.07, 250


class Races(NamedTuple):
    """Every race is padded to the longest one's plans."""

    traits: Tensor
    log_times: Tensor
    present: Tensor
    weights: Tensor
    shapes: Tensor

    def take(self, which: Tensor) -> "Races":
        return Races(*(field[which] for field in self))

    def behind(self, log_times: Tensor) -> Tensor:
        """The logarithm of each time over its race's best."""
        return (log_times - log_times.where(self.present, torch.inf).amin(1, keepdim=True)) * self.present

    def favouring_prices(self) -> "Races":
        lowest, cheapest = self.traits[..., 0].where(self.present, torch.inf).min(1, keepdim=True)
        long = lowest.exp() > LONG_MICROSECONDS
        log_times = self.log_times.scatter_add(1, cheapest, -torch.where(long, LEAST_LONG_GAIN, LEAST_GAIN))
        return self._replace(log_times=log_times, weights=self.weights.where(~long[:, 0], 1))


def read_races() -> Races:
    try:
        rows = torch.from_numpy(np.loadtxt(sys.stdin, np.float32, ndmin=2))
    except ValueError as error:
        sys.exit(f"the input is not what list_traits prints: {error}")
    if rows.shape[1] <= 5:
        sys.exit("the input has no traits")
    counts = rows[:, 0].unique_consecutive(return_counts=True)[1]
    table = nn.utils.rnn.pad_sequence(list(rows.split(counts.tolist())), batch_first=True)
    present = torch.arange(table.shape[1]) < counts[:, None]
    log_times = table[..., 4].where(present, 1).log()
    return Races(table[..., 5:], log_times, present, table[:, 0, 3], table[:, 0, 1:3].long())


class Network:
    def __init__(self, traits: Tensor) -> None:
        self.least, self.most = traits.amin(0), traits.amax(0)
        self.mean, self.spread = traits.mean(0), traits.std(0).clamp(min=0.3)
        self.linears = [nn.Linear(traits.shape[1], FIRST_UNITS), nn.Linear(FIRST_UNITS, SECOND_UNITS)]
        self.linears.append(nn.Linear(SECOND_UNITS, 1))
        self.layers = nn.Sequential(self.linears[0], nn.ReLU(), self.linears[1], nn.ReLU(), self.linears[2])

    def log_estimates(self, races: Races) -> Tensor:
        traits = races.traits[races.present]
        inputs = (traits.clamp(self.least, self.most) - self.mean) / self.spread
        corrected = traits[:, 0] + OUTPUT_SCALE * self.layers(inputs)[:, 0]
        return torch.zeros_like(races.log_times).masked_scatter(races.present, corrected)

    def fields(self) -> dict[str, Tensor]:
        """Those of qk_network, with the scaling of inputs and output folded in."""
        first, second, last = self.linears
        # The rounded weights give the bias, or large inputs would magnify their rounding.
        scaled = (first.weight / self.spread).round(decimals=4)
        return {
            "least": self.least,
            "most": self.most,
            "first": scaled.T,
            "first_bias": first.bias - scaled @ self.mean,
            "second": second.weight.T,
            "second_bias": second.bias,
            "last": OUTPUT_SCALE * last.weight[0],
            "last_bias": OUTPUT_SCALE * last.bias[0],
        }


def objective(estimates: Tensor, races: Races, progress: float) -> Tensor:
    """Like that of fit_costs.c: the time lost by a soft choice, which hardens, and the estimates' own error."""
    softness, behind = 0.06 * 0.2**progress, races.behind(races.log_times)
    chances = (-estimates / softness).where(races.present, -torch.inf).softmax(1)
    lost = (chances * behind * (1 + 20 * behind.clamp(max=0.3))).sum(1)
    # The plans that matter are those that are fast, or seem so.
    cares = (-5 * behind.minimum(races.behind(estimates.detach()))).where(races.present, -torch.inf).softmax(1)
    errors = estimates - races.log_times
    errors = errors - 0.85 * (cares * errors).sum(1, keepdim=True)
    costs = errors**2 * torch.where(errors < 0, CAUTION, 1) * 2 / (1 + CAUTION)
    return (races.weights * lost + HONESTY * races.weights.clamp(max=2) * (cares * costs).sum(1)).mean()


def fit(races: Races) -> Network:
    network = Network(races.traits[races.present])
    adam = torch.optim.Adam(network.layers.parameters(), betas=(0.9, 0.99))
    for step in range(STEPS):
        adam.param_groups[0]["lr"] = RATE * (1.001 - step / STEPS)
        some = races.take(torch.randint(len(races.weights), (RACES_IN_A_STEP,)))
        size = sum(linear.weight.square().sum() for linear in network.linears)
        adam.zero_grad()
        (objective(network.log_estimates(some), some, step / STEPS) + DECAY * size).backward()
        adam.step()
    return network


def report(name: str, races: Races, estimates: Tensor) -> None:
    chosen = estimates.where(races.present, torch.inf).argmin(1, keepdim=True)
    lost = races.behind(races.log_times).gather(1, chosen).expm1()
    cliffs = (lost > 0.15).float().mean()
    summary = f"{len(lost)} choices lose {lost.mean():.2%} on average, and {cliffs:.2%} of them more than 15%"
    print(f"{name}: {summary}", file=sys.stderr)


def spell(values: Tensor) -> str:
    if values.dim():
        return "{" + ", ".join(map(spell, values)) + "}"
    rounded = round(values.item(), 4)
    return f"{rounded}F" if rounded else "0"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hold-out", action="store_true", help="only report, on a fifth of the shapes left out")
    hold_out = parser.parse_args().hold_out
    torch.manual_seed(0)
    torch.set_num_threads(1)
    races = read_races()
    shapes = races.shapes.unique(dim=0, return_inverse=True)[1]
    held = (torch.rand(len(shapes))[shapes] < 0.2) & hold_out
    if hold_out and (held.all() or not held.any()):
        sys.exit("there are too few shapes to leave some out")
    network, judged = fit(races.take(~held).favouring_prices()), races.take(held) if hold_out else races
    report("without the network", judged, judged.traits[..., 0])
    report("corrected", judged, network.log_estimates(judged).detach())
    if hold_out:
        return
    print('/* Printed by scripts/planner/fit_network.py. */\n#include "plan/correction.h"\n')
    fields = ",\n".join(f".{name} = {spell(values)}" for name, values in network.fields().items())
    print(f"const qk_network qk_fitted_network = {{{fields}}};")


if __name__ == "__main__":
    main()
