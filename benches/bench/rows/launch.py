"""From spawning a supervisor until its child, a shell, writes to a FIFO. Medians.

Most of supervisord's figure is a one-second wait in its main loop, before it starts any child.
"""

import os
import select
import shutil
import time
from collections.abc import Iterator
from statistics import median

from bench.processes import PATIENCE, running, scratch
from bench.result import Result, Unit
from bench.supervisors import Supervisor, stoker_exec, supervisord, tini

ROW = "launch: spawn to child running"


def measure() -> Iterator[Result]:
    stoker = median_seconds(stoker_exec, 51)
    yield Result(ROW, stoker, Unit.MS, "supervisord", median_seconds(supervisord, 5), target=50)
    floor = median_seconds(tini, 51) if shutil.which("tini") else None
    yield Result(ROW, stoker, Unit.MS, "tini", floor)


def median_seconds(supervisor: Supervisor, rounds: int) -> float:
    return median(seconds_to_child(supervisor) for _ in range(rounds))


def seconds_to_child(supervisor: Supervisor) -> float:
    with scratch() as folder:
        fifo = folder / "running"
        os.mkfifo(fifo)
        command = supervisor(folder, ["sh", "-c", 'echo >"$0" && exec sleep 600', fifo])
        # Opening it for writing too does not wait for the other end.
        with fifo.open("r+b", buffering=0) as news:
            began = time.monotonic()
            with running(command):
                if not select.select([news], [], [], PATIENCE)[0]:
                    raise TimeoutError("the child never ran")
                return time.monotonic() - began
