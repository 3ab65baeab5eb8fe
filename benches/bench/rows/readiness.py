"""From an engine becoming ready, at a random moment, until `stoker wait` has exited. Means.

The engines run side by side, each under its own stoker, and the peer's loops poll the same ones.
"""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from statistics import mean

from bench import polling, stand_ins
from bench.processes import PATIENCE, Process, running, scratch, sleep_until
from bench.result import Result, Unit
from bench.stand_ins.cue import Cue
from bench.supervisors import stoker_exec
from bench.web import free_address

ENGINES = 24
LOOPS_PER_ENGINE = 5
SEED = 1
# The seconds within which engines become ready. By the first, every waiter is waiting.
WINDOW = (1, 4)
KINDS = {"refused": "refused, then listening", "503": "503, then 200"}


class Trial:
    """One engine that is not ready yet, its stoker, and a waiter."""

    def __init__(self, until_ready: str, stack: ExitStack) -> None:
        folder = stack.enter_context(scratch())
        self.address = free_address()
        self.cue = Cue(folder)
        engine = stand_ins.command("engine", folder, str(self.address.port), until_ready)
        supervised = stoker_exec(folder, engine, "--ready", f"http://{self.address}/health")
        stack.enter_context(running(supervised))
        self.cue.await_stand_in()
        wait = ["stoker", "wait", "--log-dir", str(folder), "--timeout", f"{PATIENCE}s"]
        self.waiter: Process = stack.enter_context(running(wait))

    def make_ready(self, planned: float) -> tuple[float, float]:
        """Returns when the engine became ready, and when the waiter was released."""
        sleep_until(planned)
        if self.waiter.poll() is not None:
            raise RuntimeError("`stoker wait` returned before the engine was ready")
        ready = self.cue.give()
        # With a timeout, `wait` would poll, and add up to 50 ms.
        if self.waiter.wait() != 0:
            raise RuntimeError(f"`stoker wait` exited with {self.waiter.returncode}")
        return ready, time.monotonic()


def measure() -> Iterator[Result]:
    dice = random.Random(SEED)
    for until_ready, label in KINDS.items():
        stoker, peer = mean_delays(until_ready, dice)
        yield Result(f"readiness: {label}", stoker, Unit.MS, polling.NAME, peer, target=20)


def mean_delays(until_ready: str, dice: random.Random) -> tuple[float, float]:
    with ExitStack() as stack, ThreadPoolExecutor(ENGINES) as threads:
        trials = [Trial(until_ready, stack) for _ in range(ENGINES)]
        loops = [
            polling.start(LOOPS_PER_ENGINE, partial(trial.address.says_ok, "/health"), dice)
            for trial in trials
        ]
        planned = [time.monotonic() + dice.uniform(*WINDOW) for _ in trials]
        moments = list(threads.map(Trial.make_ready, trials, planned))
        polled = [
            loop.result() - ready
            for (ready, _), engines_loops in zip(moments, loops, strict=True)
            for loop in engines_loops
        ]
    return mean(released - ready for ready, released in moments), mean(polled)
