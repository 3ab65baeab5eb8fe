"""PSS of an idle supervisor with one sleeping child, which is not counted.

node_exporter has three collectors, and has been scraped once. supervisord shares Python's own pages
with this process, which lowers the peer's figure.
"""

import shutil
import time
from collections.abc import Iterator

from bench import proc
from bench.processes import running, scratch, until
from bench.result import Result, Unit
from bench.supervisors import stoker_exec, stoker_pids, supervisord
from bench.web import free_address

CHILD = ["sleep", "600"]
COLLECTORS = [f"--collector.{name}" for name in ("disable-defaults", "cpu", "meminfo", "netdev")]
SETTLE_SECONDS = 3


def measure() -> Iterator[Result]:
    exporter = shutil.which("prometheus-node-exporter") or shutil.which("node_exporter")
    peer = peer_bytes(exporter) if exporter else None
    name = "supervisord + node_exporter"
    yield Result("memory: idle PSS", stoker_bytes(), Unit.MIB, name, peer, target=4)


def stoker_bytes() -> int:
    with scratch() as folder, running(stoker_exec(folder, CHILD)) as guard:
        time.sleep(SETTLE_SECONDS)
        pids = stoker_pids(guard.pid)
        require_child(pids[-1])
        return sum(map(proc.pss_bytes, pids))


def peer_bytes(exporter: str) -> int:
    address = free_address()
    with (
        scratch() as folder,
        running(supervisord(folder, CHILD)) as supervisor,
        running([exporter, f"--web.listen-address={address}", *COLLECTORS]) as metrics,
    ):
        until("node_exporter to answer", lambda: address.says_ok("/metrics"))
        time.sleep(SETTLE_SECONDS)
        require_child(supervisor.pid)
        return proc.pss_bytes(supervisor.pid) + proc.pss_bytes(metrics.pid)


def require_child(supervisor: int) -> None:
    proc.child(supervisor, CHILD[0])
