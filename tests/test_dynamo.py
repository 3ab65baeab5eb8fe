"""Real Dynamo with its mocker, and the real services and routers around it."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from cluster import Hosts, log_of
from harness import (
    LOCAL,
    MODEL,
    ROOT,
    Run,
    chat,
    direct,
    environment,
    free_port,
    get,
    needs_namespaces,
    needs_programs,
    path_with,
    report,
    stoker,
    survivors,
    until,
    write_recipe,
)

import yaml

QUICKSTART = ROOT / "examples/quickstart.yaml"
DYNAMO = LOCAL / "dynamo/bin"
MOCKER = ["python3", "-m", "dynamo.mocker", "--model-path", MODEL, "--model-name", "smol"]


def quickstart(path, logs="logs", **variables):
    arguments = ["--model-dir", MODEL, "--public-port", free_port()]
    return Run("run", QUICKSTART, *arguments, logs=logs, PATH=path, **variables)


def test_without_etcd_it_serves_by_file_discovery_until_a_worker_dies():
    run = quickstart(DYNAMO)
    chat(run.ready())
    assert "file discovery" in run.stderr
    os.kill(run.pid_of("prefill"), signal.SIGKILL)
    run.ends(11)
    assert not survivors()


@needs_programs("etcd", "nats-server")
def test_two_deployments_with_their_own_etcd_share_a_node():
    runs = [quickstart(path_with(DYNAMO), logs) for logs in "ab"]
    for run in runs:
        chat(url := run.ready())
        assert (
            len({instance["instance_id"] for instance in get(f"{url}/health")[1]["instances"]}) == 2
        )


def test_under_exec_a_frontend_is_ready_only_with_a_worker():
    shared = {
        "PATH": DYNAMO,
        "DYN_DISCOVERY_BACKEND": "file",
        "DYN_FILE_KV": "kv",
        "STOKER_INTERFACE": "lo",
    }
    command = ["python3", "-m", "dynamo.frontend", "--http-host", "lo", "--http-port", free_port()]
    frontend = Run("exec", "--", *command, logs="frontend", **shared)
    until(lambda: "0 of 1 workers" in str(frontend.status()))
    Run("exec", "--", *MOCKER, logs="worker", **shared).ready()
    chat(frontend.ready())


@needs_namespaces
@pytest.mark.parametrize(
    "mistake", [{"DYN_TCP_RPC_HOST": "lo"}, {"DYN_TCP_RESPONSE_STREAM_HOST": "127.0.0.1"}]
)
def test_what_breaks_dynamo_1_4_alone_serves_under_stoker(mistake):
    old = LOCAL / "dynamo-1.4/bin"
    sound = {"DYN_TCP_RPC_HOST": "127.0.0.1", "DYN_TCP_RESPONSE_STREAM_HOST": "lo"}
    env = environment(PATH=old, DYN_DISCOVERY_BACKEND="file", DYN_FILE_KV="kv", **(sound | mistake))
    env["DYN_SYSTEM_PORT"] = "21999"
    frontend = ["python3", "-m", "dynamo.frontend", "--http-port", str(free_port())]
    with open("alone", "w") as log:
        alone = [
            subprocess.Popen(argv, env=env, stdout=log, stderr=log) for argv in (MOCKER, frontend)
        ]
    until(
        lambda: any(
            sign in log_of("alone") for sign in ("Invalid TCP bind address", "Interface not found")
        )
    )
    for process in alone:
        process.kill()
    chat(quickstart(old, **mistake).ready())


@needs_namespaces
@needs_programs("etcd", "nats-server", "nginx")
def test_etcd_nats_mooncake_and_nginx_before_two_frontends(tmp_path):
    recipe = yaml.safe_load(QUICKSTART.read_text())
    recipe["roles"]["decode"] |= {"nodes": 2, "workers": 2, "gpus": 2}
    recipe["frontend"]["nginx_session_affinity"] = True
    recipe["dynamo"] = {"request_plane": "nats"}
    recipe["services"] = [
        {"name": "nats", "type": "nats", "options": {"max_payload_mb": 128}},
        {"name": "mooncake-master", "type": "mooncake-master"},
    ]
    arguments = [
        write_recipe(recipe),
        "--nodes",
        "n[1-3]",
        "--model-dir",
        MODEL,
        "--configs-dir",
        LOCAL / "routers/bin",
    ]
    hosts = Hosts(3, tmp_path)
    try:
        runs = [
            Run("run", *arguments, prefix=hosts.on(name), PATH=path_with(DYNAMO))
            for name in hosts.names
        ]
        done = stoker("wait", "198.18.0.2", "--timeout", "60")
        assert done.returncode == 0, [run.stderr for run in runs]
        for _ in range(12):
            chat(done.stdout.strip())
        runs[0].stop()
        for run in runs:
            run.ends(0)
    finally:
        hosts.close()
    roles = [process["role"] for process in report("n1")["status"]["processes"]]
    assert roles == ["etcd", "nats", "mooncake-master", "prefill", "nginx"] and not survivors()
    assert all("chat/completions" in log_of(f"logs/{name}_frontend_*") for name in ("n2", "n3"))


def test_the_real_vllm_router_is_ready_once_it_has_every_worker(fake_engines):
    Path("unhealthy").touch()
    recipe = direct(workers=2) | {
        "frontend": {"type": "vllm-router", "args": {"worker_startup_check_interval": 1}}
    }
    path = os.pathsep.join([os.environ["PATH"], str(LOCAL / "routers/bin")])
    run = Run("run", write_recipe(recipe), "--public-port", free_port(), PATH=path)
    assert get(f"{run.api}/readyz?wait=1")[0] == 503
    os.remove("unhealthy")
    assert get(f"{run.ready()}/workers")[1]["total"] == 2


@needs_namespaces
@pytest.mark.parametrize("release", ["dynamo-1.4", "dynamo"])
@pytest.mark.parametrize(
    "inherited",
    [{}, {"DYN_TCP_RPC_HOST": "eth0", "DYN_TCP_RESPONSE_STREAM_HOST": "198.18.0.1"}],
    ids=["clean", "mistaken"],
)
def test_it_serves_on_an_interface_that_has_a_link_local_address_too(release, inherited, tmp_path):
    hosts = Hosts(1, tmp_path)
    try:
        subprocess.run(["ip", "-n", "n1", "route", "add", "default", "dev", "eth0"], check=True)
        arguments = [QUICKSTART, "--model-dir", MODEL, "--interface", "eth0"]
        Run(
            "run",
            *arguments,
            prefix=hosts.on("n1"),
            PATH=path_with(LOCAL / release / "bin"),
            **inherited,
        )
        chat(stoker("wait", "198.18.0.1", "--timeout", "60").stdout.strip())
    finally:
        hosts.close()
