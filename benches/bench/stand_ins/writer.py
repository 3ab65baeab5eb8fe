"""Writes 500 MB to stdout on cue, and stays: `writer FOLDER lines|blocks`."""

import os
import signal
import sys
from pathlib import Path

from bench.stand_ins.cue import Cue

# Numbered, so that a log with lines out of order differs from what was written.
LINES = [
    f"INFO {number:05} Decode batch. #running-req: 64, token usage: 0.42 ".ljust(99, ".").encode()
    + b"\n"
    for number in range(10_000)
]
BLOCK = b"".join(LINES)
BLOCKS = 500
TOTAL_BYTES = BLOCKS * len(BLOCK)


def main(folder: str, size: str) -> None:
    writes = {"lines": LINES, "blocks": [BLOCK]}[size] * BLOCKS
    Cue(Path(folder)).receive()
    for data in writes:
        os.write(1, data)
    # To stoker, a service that exits has failed.
    signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
