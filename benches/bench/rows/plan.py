"""User and system time of a whole process that plans one recipe and prints the plan. Medians."""

import json
import resource
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from string import Template

from bench.processes import Command, scratch
from bench.result import Result, Unit

RECIPE = Template(Path(__file__).with_suffix(".yaml").read_text())
USUAL_NODES = 4
LARGE_JOBS = (100, 1000)


def measure() -> Iterator[Result]:
    with scratch() as folder:
        recipe = write_recipe(folder, USUAL_NODES)
        stoker = median_cpu(["stoker", "plan", recipe], folder, rounds=51)
        dry_run: Command = ["srtctl", "dry-run", "-f", recipe]
        peer = median_cpu(dry_run, folder, rounds=5) if shutil.which("srtctl") else None
        row = f"plan: {USUAL_NODES} nodes"
        yield Result(row, stoker, Unit.CPU_MS, "srtctl dry-run", peer, target=200)
        for nodes in LARGE_JOBS:
            stoker = median_cpu(["stoker", "plan", write_recipe(folder, nodes)], folder, rounds=11)
            yield Result(f"plan: {nodes:,} nodes", stoker, Unit.CPU_MS)


def write_recipe(folder: Path, nodes: int) -> Path:
    """Also checks that its plan fills that many nodes."""
    recipe = folder / f"{nodes}-nodes.yaml"
    recipe.write_text(RECIPE.substitute(role_nodes=nodes // 2, role_workers=nodes))
    plan = json.loads(run(["stoker", "plan", "--json", recipe], folder, subprocess.PIPE))
    used = {node for process in plan["processes"] for node in process["nodes"]}
    if len(used) != nodes:
        raise RuntimeError(f"the plan has {len(used)} nodes, not {nodes}")
    return recipe


def median_cpu(command: Command, folder: Path, rounds: int) -> float:
    seconds = []
    for _ in range(rounds):
        before = childrens_cpu()
        run(command, folder, subprocess.DEVNULL)
        seconds.append(childrens_cpu() - before)
    return median(seconds)


def childrens_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(command: Command, folder: Path, stdout: int) -> bytes:
    ended = subprocess.run(command, cwd=folder, stdout=stdout, stderr=subprocess.PIPE)
    if ended.returncode != 0:
        raise RuntimeError(f"{command[0]} exited with {ended.returncode}:\n{ended.stderr.decode()}")
    return ended.stdout
