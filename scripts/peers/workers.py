"""Keeps GPU work in child processes, where a peer that faults or hangs can be ended."""

import multiprocessing
import sys
import time
from collections import defaultdict
from multiprocessing.connection import wait
from typing import Any

import timing
from contenders import BY_NAME
from timing import Trial

# Each has "failure", or else "us" and "error".
Outcomes = dict[Trial, dict[str, Any]]

CRASHED, TIMED_OUT = "its process died", "timed out"


class Worker:
    """Forked, which is quick, and sound for as long as this process leaves CUDA alone."""

    def __init__(self, trials: list[Trial], sizes: list[int], timed: bool) -> None:
        forks = multiprocessing.get_context("fork")
        self.pipe, theirs = forks.Pipe(duplex=False)
        self.process = forks.Process(target=timing.run, args=(trials, sizes, timed, lambda *news: theirs.send(news)))
        self.process.start()
        theirs.close()
        self.trials, self.ended = trials, False
        self.busy_with: Trial | None = None
        self.outcomes: Outcomes = {}
        self.versions: dict[str, str] = {}

    def listen(self) -> None:
        try:
            kind, content = self.pipe.recv()
        except EOFError:
            self.ended = True
            return
        if kind == "busy":
            self.busy_with = content
        elif kind == "versions":
            self.versions |= content
        elif kind == "outcome":
            self.outcomes[content[0]] = content[1]

    def stop(self) -> dict[str, str]:
        """Returns the outcome for what it left unfinished."""
        self.process.kill()
        self.process.join(5)
        return {"failure": CRASHED if self.ended else TIMED_OUT}


def say(start: float, text: str) -> None:
    print(f"{time.monotonic() - start:5.1f} s  {text}", file=sys.stderr, flush=True)


def share_of(trial: Trial) -> str:
    """Those that compile much get a process for each layer. The rest share one, as each process is slow to start."""
    library, shape = BY_NAME[trial.name].library, f"{trial.n}x{trial.k}"
    if library == "gemlite":
        return f"{trial.name}, {shape}"
    return f"{library}, {shape}" if library in ("qkiln", "humming") else library


def warm(trials: list[Trial], sizes: list[int], limit: float) -> Outcomes:
    """Runs every trial once, side by side, which fills the libraries' caches of compiled kernels."""
    start, shares = time.monotonic(), defaultdict(list)
    for trial in trials:
        shares[share_of(trial)].append(trial)
    workers = {share: Worker(its_trials, sizes, timed=False) for share, its_trials in shares.items()}
    while (pipes := [w.pipe for w in workers.values() if not w.ended]) and time.monotonic() < start + limit:
        ready = wait(pipes, start + limit - time.monotonic())
        for share, worker in workers.items():
            if worker.pipe in ready:
                worker.listen()
                if worker.ended:
                    passed = sum("failure" not in outcome for outcome in worker.outcomes.values())
                    say(start, f"warmed {passed} of {len(worker.trials)} for {share}")
    outcomes: Outcomes = {}
    for worker in workers.values():
        outcomes |= dict.fromkeys(worker.trials, worker.stop()) | worker.outcomes
    return outcomes


def measure(
    trials: list[Trial], sizes: list[int], limit: float, step_limit: float, versions: dict[str, str]
) -> Outcomes:
    """One process times them all. If it dies or stalls, another goes on without the contender that was at work."""
    start = time.monotonic()
    outcomes: Outcomes = {}
    while trials and time.monotonic() < start + limit:
        worker = Worker(trials, sizes, timed=True)
        while not worker.ended and worker.pipe.poll(max(0, min(step_limit, start + limit - time.monotonic()))):
            worker.listen()
        failure, culprit = worker.stop(), worker.busy_with
        outcomes |= worker.outcomes
        versions |= worker.versions
        dropped = trials = [trial for trial in trials if trial not in outcomes]
        if culprit:
            dropped = [trial for trial in trials if trial.name == culprit.name]
        elif worker.versions:
            # It stopped where all take part, so that size goes. Without versions it never reached the GPU.
            dropped = [trial for trial in trials if trial[1:] == trials[0][1:]]
        outcomes |= dict.fromkeys(dropped, failure)
        trials = [trial for trial in trials if trial not in outcomes]
        say(start, f"timed {sum('us' in outcome for outcome in outcomes.values())}, with {len(trials)} to go")
    return outcomes | {trial: {"failure": TIMED_OUT} for trial in trials}
