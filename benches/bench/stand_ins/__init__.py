"""Children for the supervisors to run."""

import sys
from pathlib import Path

from bench.processes import Command


def command(name: str, *arguments: str | Path) -> Command:
    return [sys.executable, "-m", f"{__name__}.{name}", *arguments]
