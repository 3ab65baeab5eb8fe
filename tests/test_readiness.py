"""Readiness, through HTTP and the command line."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import (
    STAND_INS,
    STOKER,
    Run,
    direct,
    free_port,
    get,
    report,
    stoker,
    survivors,
    titled,
    until,
    write_recipe,
)

pytestmark = pytest.mark.usefixtures("fake_engines")

SERVER = [sys.executable, STAND_INS / "server.py"]


def serve(engine="vllm", *more, **options):
    return Run("exec", "--", engine, "serve", "m", "--port", free_port(), *more, **options)


def readyz(run):
    return get(f"{run.api}/readyz")[0]


def waiter(*args):
    command = [STOKER, "wait", "--log-dir", "logs", *args]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_alive_is_not_ready_until_the_engine_says_so():
    Path("unhealthy").touch()
    early = waiter()
    run = serve()
    assert get(f"{run.api}/livez")[0] == 200
    assert get(f"{run.api}/readyz?wait=0.3")[0] == 503
    until(lambda: "HTTP status 503" in stoker("status", "--log-dir", "logs").stdout)
    assert stoker("wait", run.api, "--timeout", "0.2").returncode == 11
    os.remove("unhealthy")
    assert (early.communicate()[0].strip(), early.returncode) == (run.ready(), 0)


def test_readiness_follows_the_engine_both_ways():
    run = serve()
    run.ready()
    Path("unhealthy").touch()
    until(lambda: readyz(run) == 503)
    os.remove("unhealthy")
    until(lambda: readyz(run) == 200)
    os.kill(titled("VLLM::")[0], signal.SIGSTOP)
    until(lambda: readyz(run) == 503)
    os.kill(titled("VLLM::")[0], signal.SIGCONT)
    until(lambda: readyz(run) == 200)


@pytest.mark.parametrize(("engine", "title"), [("vllm", "VLLM::"), ("sglang", "sglang::")])
def test_an_inner_death_fails_the_run_although_health_says_200(engine, title):
    run = serve(engine)
    run.ready()
    os.kill(titled(title)[0], signal.SIGKILL)
    run.ends(11)
    assert report()["verdict"]["cause"] == "inner-process-died" and not survivors()


@pytest.mark.parametrize("known", [True, False])
def test_a_ready_sglang_is_never_asked_for_a_token(known):
    port = free_port()
    hidden = ["--ready", f"localhost:{port}/health", "--", *SERVER, "sglang", "--port", port]
    run = serve("sglang") if known else Run("exec", *hidden)
    run.ready()
    asked = Path("requests").read_text()
    time.sleep(2.5)
    assert Path("requests").read_text() == asked and readyz(run) == 200


def test_wait_fails_at_once_with_the_runs_code_and_afterwards_too():
    Path("unhealthy").touch()
    run = serve()
    waiting = waiter()
    until(Path("requests").exists)
    os.kill(run.pid_of("agg"), signal.SIGKILL)
    assert waiting.wait(20) == 11 and "exited" in waiting.stderr.read()
    run.ends(11)
    for command in ("wait", "status"):
        done = stoker(command, "--log-dir", "logs")
        assert done.returncode == 11 and "SIGKILL" in done.stdout + done.stderr


def test_the_recipes_health_check_is_the_deadline():
    Path("unhealthy").touch()
    recipe = direct() | {"health_check": {"max_attempts": 2, "interval_seconds": 1}}
    Run("run", write_recipe(recipe), "--public-port", free_port()).ends(11)
    assert (
        report()["verdict"]["cause"] == "ready-timeout" and "2s" in report()["verdict"]["message"]
    )


def test_another_servers_answers_are_never_taken_for_readiness():
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        Run("exec", "--", "vllm", "serve", "m", "--port", port).ends(13)
    assert report()["verdict"]["cause"] == "port-in-use"


def test_two_runs_share_a_node_and_each_is_found_by_its_folder():
    runs = []
    for logs in "ab":
        runs.append(Run("run", write_recipe(direct()), "--public-port", free_port(), logs=logs))
        runs[-1].ready()
    assert runs[0].api != runs[1].api
    for run in runs:
        shown = json.loads(stoker("status", "--log-dir", run.logs, "--json").stdout)
        assert shown["endpoint"] == run.ready()
    envs = [json.loads(next(run.logs.glob("*.out")).read_text())["env"] for run in runs]
    assert envs[0]["VLLM_PORT"] != envs[1]["VLLM_PORT"] and "is taken" in runs[1].stderr


def test_open_routes_only_read_and_show_no_command_line():
    run = serve("vllm", "--seed", "private-word", PRIVATE="private-word")
    run.ready()
    assert run.api.startswith("http://127.0.0.1:")
    for route in ("/livez", "/readyz", "/v1/status", "/v1/job"):
        assert "private-word" not in str(get(run.api + route))
    assert get(f"{run.api}/readyz", {"a": 1})[0] == 405
    assert [get(run.api + path)[0] for path in ("/x", "/readyz?wait=-1", "/readyz?scope=x")] == [
        404,
        400,
        400,
    ]


def test_idle_connections_cannot_starve_readiness():
    run = serve()
    run.ready()
    port = int(run.api.rpartition(":")[2])
    idle = [socket.create_connection(("127.0.0.1", port)) for _ in range(700)]
    assert readyz(run) == 200 and idle[0].recv(1) == b""
