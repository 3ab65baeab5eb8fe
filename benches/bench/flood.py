"""The writer's output, from its cue until all of it is in the log."""

import time
from pathlib import Path

from bench import stand_ins
from bench.processes import Command, until
from bench.stand_ins.cue import Cue
from bench.stand_ins.writer import BLOCK, BLOCKS, TOTAL_BYTES


class Flood:
    """The log is the one file in `folder` whose name ends in `.out`."""

    def __init__(self, folder: Path, write_size: str) -> None:
        self.folder = folder
        self.cue = Cue(folder)
        self.writer: Command = stand_ins.command("writer", folder, write_size)

    def log(self) -> Path:
        (log,) = self.folder.glob("*.out")
        return log

    def await_writer(self) -> None:
        self.cue.await_stand_in()
        until("the log to appear", lambda: any(self.folder.glob("*.out")))

    def release(self) -> float:
        """Returns the seconds until the log had its full size. Nothing is synced to the disk."""
        log = self.log()
        began = self.cue.give()
        until("the log to fill", lambda: log.stat().st_size >= TOTAL_BYTES, pause=0.002)
        return time.monotonic() - began

    def check_log(self) -> None:
        with self.log().open("rb") as log:
            if any(log.read(len(BLOCK)) != BLOCK for _ in range(BLOCKS)) or log.read(1):
                raise RuntimeError(f"{log.name} differs from what was written")
