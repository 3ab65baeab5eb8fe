"""Interface names and addresses, on real interfaces."""

import json
import subprocess
from pathlib import Path

import pytest
from cluster import Hosts, log_of
from harness import Run, direct, get, needs_namespaces, report, stoker, until, write_recipe

pytestmark = needs_namespaces


@pytest.fixture(scope="module")
def n1(tmp_path_factory):
    hosts = Hosts(1, tmp_path_factory.mktemp("hosts"))
    links = "link add dark type veth peer name six\naddr add 2001:db8::1/64 dev ib0 nodad\n"
    subprocess.run(["ip", "-n", "n1", "-batch", "-"], input=links, text=True, check=True)
    yield hosts.on("n1")
    hosts.close()


def execute(n1, *command, **variables):
    return stoker("exec", "--log-dir", "logs", "--", *command, prefix=n1, **variables)


def test_any_command_gets_the_form_that_each_setting_wants(n1):
    script = 'echo $DYN_TCP_RPC_HOST $DYN_TCP_RESPONSE_STREAM_HOST $VLLM_HOST_IP "$@"'
    inherited = {
        "DYN_TCP_RPC_HOST": "ib0",
        "DYN_TCP_RESPONSE_STREAM_HOST": "198.18.0.1",
        "VLLM_HOST_IP": "n1",
    }
    done = execute(n1, "sh", "-c", script, "-", "--host", "eth0", **inherited)
    assert done.stdout == "198.18.1.1 eth0 n1 --host 198.18.0.1\n"
    assert done.stderr.count("is changed from") == len(report()["plan"]["adjustments"]) == 3


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("DYN_TCP_RPC_HOST", "ib9", "interface"),
        ("DYN_TCP_RPC_HOST", "dark", "interface"),
        ("VLLM_HOST_IP", "198.18.0.254", "bad-address"),
        ("NCCL_SOCKET_IFNAME", "=eth", "interface"),
        ("GLOO_SOCKET_IFNAME", "eth", "interface"),
        ("STOKER_INTERFACE", "bond*", "interface"),
    ],
)
def test_an_unusable_setting_stops_the_run_and_lists_the_interfaces(n1, name, value, cause):
    done = execute(n1, "touch", "started", **{name: value})
    assert (done.returncode, report()["verdict"]["cause"]) == (13, cause)
    assert "eth0: 198.18.0.1" in done.stderr and not Path("started").exists()
    assert execute(n1, "true", STOKER_ALLOW=cause, **{name: value}).returncode == 0


def test_a_follower_under_exec_cannot_know_its_leaders_interface(n1):
    assert execute(n1, "true", "--master-addr", "eth0", "--node-rank", "1").returncode == 15
    assert execute(n1, "true", "--master-addr", "eth0", "--node-rank", "0").returncode == 0


def test_rdma_devices_are_read_from_sys(n1):
    Path("root/sys/class/infiniband/mlx5_0/ports/1").mkdir(parents=True)
    for devices, nodes, code in [("mlx5_0:1", 2, 0), ("mlx5_1", 1, 0), ("mlx5_1", 2, 13)]:
        done = execute(n1, "true", "--nnodes", nodes, NCCL_IB_HCA=devices, STOKER_SYSROOT="root")
        assert (done.returncode, "rdma-device" in done.stderr) == (code, devices == "mlx5_1")


def test_the_chosen_interface_is_bound_and_advertised(n1, fake_engines):
    run = Run("run", write_recipe(direct()), "--interface", "bond*,dark,ib?", prefix=n1)
    until(lambda: "is ready" in run.stderr)
    assert get("http://198.18.1.1:9450/readyz")[1]["endpoint"] == "http://198.18.1.1:8000"
    assert json.loads(until(lambda: log_of("logs/*.out")))["env"]["VLLM_HOST_IP"] == "198.18.1.1"


def test_without_a_job_everything_listens_on_loopback(n1, fake_engines):
    run = Run("run", write_recipe(direct()), prefix=n1)
    until(lambda: "is ready" in run.stderr)
    sockets = subprocess.check_output([*n1, "ss", "-Hltn"], text=True).splitlines()
    assert sorted(line.split()[3] for line in sockets) == ["127.0.0.1:8000", "127.0.0.1:9450"]


def test_an_ipv6_address_is_served_and_probed(n1, fake_engines):
    run = Run("run", write_recipe(direct()), "--nodes", "n1=2001:db8::1", prefix=n1)
    until(lambda: "clients use http://[2001:db8::1]:8000" in run.stderr)
