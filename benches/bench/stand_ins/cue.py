"""A stand-in starts up and then waits for a cue, so that no figure includes Python's start."""

import os
import signal
import time
from pathlib import Path

from bench.processes import until

CUE = signal.SIGUSR1


class Cue:
    def __init__(self, folder: Path) -> None:
        self.pid_file = folder / "stand-in.pid"

    def receive(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [CUE])
        unfinished = self.pid_file.with_suffix(".new")
        unfinished.write_text(str(os.getpid()))
        unfinished.rename(self.pid_file)
        signal.sigwait([CUE])

    def await_stand_in(self) -> None:
        until("the stand-in to start", self.pid_file.exists)

    def give(self) -> float:
        """Returns the moment at which it was given."""
        pid = int(self.pid_file.read_text())
        moment = time.monotonic()
        os.kill(pid, CUE)
        return moment
