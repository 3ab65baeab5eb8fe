"""Nodes as network namespaces on one bridge."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from bench.processes import Command
from bench.web import Address

BRIDGE = "bench"
# Set aside for benchmarks by RFC 2544.
SUBNET = "198.18.0"
API_PORT = 9450


@dataclass(frozen=True)
class Node:
    name: str
    api: Address

    def inside(self, command: Command) -> Command:
        # `ip netns exec` also mounts the node's own /sys, where stoker looks for interfaces.
        return ["ip", "netns", "exec", self.name, *command]


def is_possible() -> bool:
    """Only in the namespaces of `tests/isolate`, so that the machine's network is never changed."""
    return "STOKER_TEST_ISOLATED" in os.environ and shutil.which("ip") is not None


@contextmanager
def bridged_nodes(count: int) -> Iterator[list[Node]]:
    """The caller is on the bridge too, and so reaches every node."""
    nodes = [Node(f"n{n}", Address(f"{SUBNET}.{n + 1}", API_PORT)) for n in range(count)]
    with ExitStack() as undo:
        ip(f"link add {BRIDGE} up type bridge")
        undo.callback(ip, f"link delete {BRIDGE}")
        # Left alone, a bridge takes its lowest port's MAC address, which changes as nodes join.
        ip(f"link set {BRIDGE} address 02:00:00:00:00:01")
        ip(f"address add {SUBNET}.254/24 dev {BRIDGE}")
        for node in nodes:
            ip(f"netns add {node.name}")
            undo.callback(ip, f"netns delete {node.name}")
            ip(f"link add {node.name} up master {BRIDGE} type veth peer eth0 netns {node.name}")
            ip(f"-n {node.name} address add {node.api.host}/24 dev eth0")
            ip(f"-n {node.name} link set eth0 up")
            ip(f"-n {node.name} link set lo up")
        yield nodes


def ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)
