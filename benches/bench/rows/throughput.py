"""The rate at which 500 MB, written 1 MB at a time, reaches the log file. Medians.

The contenders take turns, so that a slow spell of the disk falls on all of them.
"""

import subprocess
from collections.abc import Iterator
from statistics import median

from bench.flood import Flood
from bench.processes import running, scratch
from bench.result import Result, Unit
from bench.stand_ins.writer import TOTAL_BYTES
from bench.supervisors import Supervisor, stoker_exec, stoker_run

ROUNDS = 7
WAYS: dict[str, Supervisor] = {"run": stoker_run, "exec >/dev/null": stoker_exec}


def measure() -> Iterator[Result]:
    stoker: dict[str, list[float]] = {way: [] for way in WAYS}
    peer = []
    for _ in range(ROUNDS):
        peer.append(cat_rate())
        for way, supervisor in WAYS.items():
            stoker[way].append(stoker_rate(supervisor))
    for way, rates in stoker.items():
        row = f"throughput: large writes, {way}"
        yield Result(row, median(rates), Unit.GB_PER_S, "cat", median(peer), target=0.7)


def stoker_rate(supervisor: Supervisor) -> float:
    with scratch() as folder:
        flood = Flood(folder, "blocks")
        with running(supervisor(folder, flood.writer)):
            return rate(flood)


def cat_rate() -> float:
    with scratch() as folder, (folder / "cat.out").open("wb") as log:
        flood = Flood(folder, "blocks")
        with (
            running(flood.writer, stdout=subprocess.PIPE) as writer,
            running(["cat"], stdin=writer.stdout, stdout=log),
        ):
            return rate(flood)


def rate(flood: Flood) -> float:
    flood.await_writer()
    seconds = flood.release()
    flood.check_log()
    return TOTAL_BYTES / seconds
