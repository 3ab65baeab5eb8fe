"""A job of many stokers, each in its own network namespace, with one service on each. Means.

`ready` runs from spawning the last stoker until the first says that the job is ready. `told` runs
from SIGKILL of the last node's service until every node's API has said `failed`. All the nodes
share this machine's cores. The peer's loops poll the first node, in one round only: they take 20 s.
"""

import json
import os
import random
import signal
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import mean

from bench import network, polling, proc
from bench.network import Node
from bench.processes import PATIENCE, Process, running, scratch, until
from bench.result import Result, Unit
from bench.supervisors import service_recipe, stoker_pids

SIZES = (2, 8, 64)
ROUNDS = 5
LOOPS = 20
SEED = 1
SERVICE = ["sleep", "600"]
READY = "/readyz?scope=job"
# Long enough for every watcher's request to be waiting.
SETTLE_SECONDS = 0.5


@dataclass(frozen=True)
class Delay:
    stoker: float
    polled: list[float]


def measure() -> Iterator[Result]:
    if not network.is_possible():
        yield Result("job", "skipped: needs root and iproute2")
        return
    dice = random.Random(SEED)
    with network.bridged_nodes(max(SIZES)) as nodes:
        for size in SIZES:
            rounds = [one_round(nodes[:size], dice, with_peer=n == 0) for n in range(ROUNDS)]
            ready, told = zip(*rounds, strict=True)
            yield summary(f"job: {size} nodes, last start to all ready", ready, target=None)
            yield summary(f"job: {size} nodes, death to all told", told, target=10)


def summary(row: str, delays: tuple[Delay, ...], target: float | None) -> Result:
    peer = mean(seconds for delay in delays for seconds in delay.polled)
    return Result(row, mean(delay.stoker for delay in delays), Unit.MS, polling.NAME, peer, target)


def one_round(nodes: list[Node], dice: random.Random, with_peer: bool) -> tuple[Delay, Delay]:
    leader = nodes[0].api

    def poll_for(is_ready: bool) -> list[Future[float]]:
        if not with_peer:
            return []
        return polling.start(LOOPS, lambda: leader.says_ok(READY) == is_ready, dice)

    with ThreadPoolExecutor(len(nodes)) as threads, ExitStack() as stack:
        stokers, started = start(nodes, stack)
        loops = poll_for(is_ready=True)
        until("the job", lambda: leader.says_ok(f"{READY}&wait={PATIENCE}"), pause=0.001)
        ready = Delay(time.monotonic() - started, [loop.result() - started for loop in loops])

        victim = proc.child(stoker_pids(stokers[-1].pid)[-1], SERVICE[0])
        watchers = [threads.submit(moment_told, node) for node in nodes]
        time.sleep(SETTLE_SECONDS)
        loops = poll_for(is_ready=False)
        killed = time.monotonic()
        os.kill(victim, signal.SIGKILL)
        moments = [watcher.result() for watcher in watchers]
        if min(moments) < killed:
            raise RuntimeError("the job failed before its service was killed")
        return ready, Delay(max(moments) - killed, [loop.result() - killed for loop in loops])


def start(nodes: list[Node], stack: ExitStack) -> tuple[list[Process], float]:
    """Returns the stokers, and the moment just before the last was spawned."""
    folder = stack.enter_context(scratch())
    names = ",".join(f"{node.name}={node.api.host}" for node in nodes)
    recipe = service_recipe(folder, SERVICE)
    command = ["stoker", "run", str(recipe), "--nodes", names, "--log-dir", str(folder)]
    stokers = []
    for node in nodes:
        spawned = time.monotonic()
        stokers.append(stack.enter_context(running(node.inside(command))))
    return stokers, spawned


def moment_told(node: Node) -> float:
    query, deadline = "", time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        _, body = node.api.get(f"/v1/job/state{query}")
        job = json.loads(body)
        if job["state"] == "failed":
            return time.monotonic()
        query = f"?after={job['revision']}"
    raise TimeoutError(f"{node.name} never said that the job had failed")
