"""Starting and stopping, and leaving nothing behind."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import (
    STOKER,
    Run,
    direct,
    free_port,
    needs_namespaces,
    only_services,
    report,
    stoker,
    survivors,
    titled,
    until,
    write_recipe,
)

# A child, a daemon in a session of its own, and a grandchild that ignores SIGTERM.
FAMILY = """
sleep 600 &
(setsid sleep 600 &)
sh -c 'trap "" TERM; sleep 600' &
wait
"""


def family():
    run = Run("exec", "--grace", "0.5", "--", "sh", "-c", FAMILY)
    until(lambda: len(titled("sleep")) == 3)
    return run


def execute(*command, **variables):
    return stoker("exec", "--log-dir", "logs", "--", *command, **variables)


def service(name, script, **rest):
    return {"name": name, "command": ["sh", "-c", script], "critical": True} | rest


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_request_to_stop_leaves_nothing(stop):
    run = family()
    run.process.send_signal(stop)
    run.ends(0)
    assert not survivors() and report()["verdict"]["cause"] is None


def test_a_crash_leaves_nothing():
    run = family()
    os.kill(run.pid_of("agg"), signal.SIGKILL)
    run.ends(11)
    assert not survivors() and "SIGKILL" in report()["verdict"]["message"]


@pytest.mark.parametrize("victim", ["guard", "group", "supervisor"])
def test_killing_stoker_leaves_nothing(victim):
    run = family()
    pid = {
        "guard": run.process.pid,
        "group": -run.process.pid,
        "supervisor": titled("supervise")[0],
    }
    os.kill(pid[victim], signal.SIGKILL)
    run.process.wait()
    until(lambda: not survivors())
    assert report()["verdict"]["cause"] == "stoker-killed"


def test_a_child_that_stoker_inherited_is_not_signalled():
    run = Run(
        "exec", "--", "tail", "-f", "/dev/null", prefix=["sh", "-c", 'sleep 600 & exec "$@"', "-"]
    )
    until(lambda: titled("tail"))
    os.kill(titled("supervise")[0], signal.SIGKILL)
    run.ends(11)
    assert list(survivors().values()) == ["sleep"]


def test_the_grace_period_lets_a_server_finish_with_its_children_alive():
    script = "sleep 600 & trap 'sleep 0.5; kill -0 $! && echo drained; exit' TERM; echo up; wait"
    run = Run("exec", "--", "sh", "-c", script)
    until(lambda: titled("sleep"))
    run.process.terminate()
    run.process.terminate()
    run.ends(0)
    assert "drained" in next(Path("logs").glob("*.out")).read_text()


def test_a_child_that_dies_of_slurms_signal_first_is_no_failure():
    run = Run("exec", "--", "sleep", "600")
    run.ready()
    os.kill(run.pid_of("agg"), signal.SIGTERM)
    until(lambda: not titled("sleep"))
    run.stop()


@needs_namespaces
def test_as_pid_1_it_reaps_orphans_and_stops_on_sigterm():
    script = (
        "(sleep 0.1 &); sleep 0.5; grep -c '^State:.Z' /proc/[0-9]*/status -h >states; sleep 600"
    )
    run = Run(
        "exec", "--", "sh", "-c", script, prefix=["unshare", "--pid", "--fork", "--mount-proc"]
    )
    until(lambda: Path("states").exists() and Path("states").read_text())
    assert "1" not in Path("states").read_text()
    os.kill(titled("stoker")[0], signal.SIGTERM)
    run.ends(0)


def test_children_keep_the_environment_and_descriptors_with_default_signals():
    inner = 'echo "$KEPT" >&7; exec grep -E "^Sig(Ign|Blk)" /proc/self/status'
    outer = 'trap "" INT TERM CHLD; exec "$@" 7>seven'
    done = execute("sh", "-c", inner, prefix=["bash", "-c", outer, "-"], KEPT="yes")
    assert done.stdout.split() == ["SigBlk:", "0" * 16, "SigIgn:", "0" * 16]
    assert Path("seven").read_text() == "yes\n"


def test_a_plain_command_succeeds_quietly_or_fails_with_its_last_words():
    done = execute("sh", "-c", "echo out; echo err >&2")
    assert (done.returncode, done.stdout, done.stderr) == (0, "out\n", "err\n")
    assert execute("sh", "-c", "echo one; echo ValueError: two; exit 3").returncode == 11
    verdict = report()["verdict"]
    assert (verdict["evidence"], verdict["line"]) == ("ValueError: two", 2)


def test_a_server_that_exits_0_has_failed(programs):
    programs("vllm", "exit 0")
    assert execute("vllm", "serve", "m", "--port", free_port()).returncode == 11


@pytest.mark.parametrize("command", [["no-such-program"], ["python3", "-m", "no_such_program"]])
def test_a_missing_program_is_named_and_blames_the_image(command):
    done = execute(*command)
    assert done.returncode == 14 and command[-1] in report()["verdict"]["evidence"]


def test_exec_mends_what_vllm_would_refuse_or_drop(programs):
    programs("vllm", 'printf "%s\\n" "$@"')
    given = ["--cudagraph-mode", "FULL", "m", "-cc", '{"mode":3}', "-O3", "-cc.pass_config.x=true"]
    done = execute("vllm", "serve", *given, "--port", port := str(free_port()))
    *words, config = done.stdout.splitlines()
    assert words == ["serve", "m", "-O3", "--port", port, "--compilation-config"]
    assert json.loads(config) == {"cudagraph_mode": "FULL", "mode": 3, "pass_config": {"x": True}}
    assert "--cudagraph-mode" in done.stderr and len(report()["plan"]["adjustments"]) == 2
    assert (
        execute("vllm", "serve", "--cudagraph-mode=FULL", "-cc.cudagraph_mode=NONE").returncode
        == 15
    )


def test_stages_start_in_order_and_services_stop_last(fake_engines):
    first = """trap 'pgrep -c -f stand_ins/server.p[y] >left; exit' TERM
    sleep 0.3; touch up; echo go; sleep 600 & wait"""
    services = [
        service("last", "cat requests >asked; sleep 600"),
        service("first", first, start="before_workers", readiness={"log": {"pattern": "^go$"}}),
    ]
    run = Run("run", write_recipe(direct() | {"services": services}), "--public-port", free_port())
    run.ready()
    assert [p["role"] for p in run.status()["processes"]] == ["first", "agg", "last"]
    assert Path("up").stat().st_mtime <= next(Path("logs").glob("*agg*")).stat().st_mtime
    until(lambda: Path("asked").exists() and "/health" in Path("asked").read_text())
    run.stop()
    assert Path("left").read_text() == "0\n"


def test_one_failure_stops_the_rest_unless_it_is_not_critical():
    services = [
        service("a", "sleep 600"),
        service("b", "sleep 600"),
        service("c", "exit 1", critical=False),
    ]
    run = Run("run", write_recipe(only_services(*services)))
    until(lambda: run.status()["findings"])
    run.ready()
    os.kill(run.pid_of("a"), signal.SIGKILL)
    run.ends(11)
    assert [p["state"] for p in report()["status"]["processes"]] == ["failed", "stopped", "failed"]


def test_a_bad_recipe_still_leaves_a_report():
    done = stoker("run", write_recipe(direct(gpus="many")), "--log-dir", "logs")
    verdict = report()["verdict"]
    assert (done.returncode, verdict["blame"], verdict["evidence"]) == (15, "recipe", "gpus: many")


def test_the_report_is_private_and_holds_no_secret(fake_engines):
    recipe = direct(args={"api-key": "hunter2"}, env={"HF_TOKEN": "hunter2"})
    run = Run("run", write_recipe(recipe), "--public-port", free_port())
    run.ready()
    run.stop()
    (path,) = Path("logs").glob("*.json")
    assert path.stat().st_mode & 0o777 == 0o600 and "hunter2" not in path.read_text() + run.stderr
    assert json.loads(next(Path("logs").glob("*.out")).read_text())["env"]["HF_TOKEN"] == "hunter2"


def test_no_run_overwrites_anothers_files():
    execute("echo", "first")
    next(Path("logs").glob("*.api")).unlink()
    second = Run("exec", "--", "sh", "-c", "echo second; sleep 600")
    second.ready()
    execute("echo", "third")
    second.stop()
    texts = {path.read_text(): path.parent for path in Path("logs").rglob("*.out")}
    assert texts.keys() == {"first\n", "second\n", "third\n"} and texts["second\n"] == Path("logs")
    assert all(report(logs=folder)["exit_code"] == 0 for folder in texts.values())


def test_the_scratch_folder_goes_even_after_sigkill():
    os.mkdir("tmp")
    run = Run("run", write_recipe(only_services(service("a", "sleep 600"))), TMPDIR="tmp")
    run.ready()
    assert os.listdir("tmp")
    run.process.kill()
    until(lambda: not os.listdir("tmp"))


@pytest.mark.parametrize(
    "arguments", [["exec"], ["plan", "r", "--allow", "x"], ["plan", "r", "--nodes", "a,a"]]
)
def test_a_bad_command_line_exits_2(arguments):
    assert subprocess.run([STOKER, *arguments], capture_output=True).returncode == 2


def test_a_verdict_quotes_no_secret():
    Run("exec", "--", "sh", "-c", 'echo "Error: bad $API_KEY"; exit 1', API_KEY="hunter22").ends(11)
    verdict = str(report()["verdict"])
    assert "bad ***" in verdict and "hunter22" not in verdict


def test_delegating_a_role_that_is_not_there_is_an_error(fake_engines):
    run = Run("run", write_recipe(direct()), "--delegate=decode", "--job-id=1")
    run.ends(15)
    assert "`decode`, which the plan lacks" in run.stderr


def test_status_finds_the_run_that_started_last():
    first = Run("exec", "--", "sleep", "60")
    first.ready()
    Run("exec", "--", "false").ends(11)
    assert stoker("status", "--log-dir=logs").returncode == 11
    first.stop()
