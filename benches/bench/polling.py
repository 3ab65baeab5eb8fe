"""The peer of every latency row: srtctl's loop, which looks and then sleeps for 10 s."""

import random
import time
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread

from bench.processes import PATIENCE, sleep_until

INTERVAL = 10
NAME = f"a poll every {INTERVAL} s"


def start(count: int, has_happened: Callable[[], bool], dice: random.Random) -> list[Future[float]]:
    """Starts `count` loops at once. Each gives the moment at which it noticed."""
    # Each phase is drawn from its own slice of the interval, so that few loops give a steady mean.
    now = time.monotonic()
    first_looks = [now + INTERVAL * (index + dice.random()) / count for index in range(count)]
    return [in_background(first_look, has_happened) for first_look in first_looks]


def in_background(first_look: float, has_happened: Callable[[], bool]) -> Future[float]:
    noticed: Future[float] = Future()

    def loop() -> None:
        try:
            noticed.set_result(poll(first_look, has_happened))
        except Exception as error:
            noticed.set_exception(error)

    # An executor's threads would keep an interrupted run alive until they gave up.
    Thread(target=loop, daemon=True).start()
    return noticed


def poll(first_look: float, has_happened: Callable[[], bool]) -> float:
    sleep_until(first_look)
    for _ in range(PATIENCE // INTERVAL):
        if has_happened():
            return time.monotonic()
        time.sleep(INTERVAL)
    raise TimeoutError(f"polled for {PATIENCE} s in vain")
