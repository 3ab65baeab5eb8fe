"""Starting processes, waiting for what they do, and leaving nothing behind."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

Command = Sequence[str | Path]
Process = subprocess.Popen[bytes]
Stream = int | IO[bytes] | None

PATIENCE = 60
"""Seconds after which something is taken to hang."""


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def running(
    command: Command, stdin: Stream = subprocess.DEVNULL, stdout: Stream = subprocess.DEVNULL
) -> Iterator[Process]:
    """Runs `command` while the block does. Its stderr is shown only if the block fails."""
    with (
        tempfile.TemporaryFile() as stderr,
        subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr) as process,
    ):
        try:
            yield process
        except Exception as error:
            stderr.seek(0)
            if said := stderr.read().decode(errors="replace")[-2000:]:
                raise RuntimeError(f"{error}\n{command[0]} said:\n{said}") from None
            raise
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()


def until(what: str, has_happened: Callable[[], bool], pause: float = 0.005) -> None:
    deadline = time.monotonic() + PATIENCE
    while not has_happened():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE} s for {what}")
        time.sleep(pause)


def sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.monotonic()))
