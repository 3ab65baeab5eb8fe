"""The setup script, and installing the Dynamo that a recipe pins."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from harness import Run, free_port, path_with, plan, report, stoker, until, write_recipe

MOCKER = {"engine": "mocker", "roles": {"agg": {"workers": 2}}}
SLEEPER = "import time; print('version {}', flush=True); time.sleep(600)"


def wheels(folder, version):
    """The least that pip accepts as Dynamo's two wheels."""
    folder.mkdir(parents=True)
    for name in ("ai_dynamo", "ai_dynamo_runtime"):
        with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            info = f"{name}-{version}.dist-info"
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            )
            wheel.writestr(
                f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            )
            wheel.writestr(f"{info}/RECORD", "")
            if name == "ai_dynamo":
                for module in ("mocker", "frontend"):
                    wheel.writestr(f"dynamo/{module}.py", SLEEPER.format(version))


@pytest.fixture
def image(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "image"], check=True)
    monkeypatch.setenv("PATH", path_with(tmp_path / "image/bin"))
    wheels(tmp_path / "configs/wheels", "9.9.dev1")


def start(recipe, *more):
    arguments = ["--configs-dir", Path("configs").absolute(), "--public-port", free_port(), *more]
    return Run("run", write_recipe(MOCKER | recipe), *arguments)


def worker_says(text):
    until(lambda: any(text in log.read_text() for log in Path("logs").glob("*_agg_w1.out")))


def test_the_script_runs_once_and_then_the_pin_is_installed_once(image):
    Path("configs/prepare.sh").write_text(
        'echo "$GREETING" >>prepared; ! python3 -c "import dynamo"'
    )
    pinned = {"dynamo": {"source": {"wheel": "9.9.dev1"}}}
    run = start(pinned | {"setup_script": "prepare.sh", "environment": {"GREETING": "hi"}})
    worker_says("version 9.9.dev1")
    run.stop()
    assert Path("prepared").read_text() == "hi\n"
    again = start(pinned)
    until(lambda: "skipped install-dynamo" in again.stderr)


def test_a_failed_script_blames_the_image_and_starts_no_engine():
    Path("configs/patches").mkdir(parents=True)
    Path("configs/patches/prepare.sh").write_text("echo error: no such patch; exit 1")
    start({"setup_script": "prepare.sh"}).ends(14)
    assert report()["verdict"]["evidence"] == "error: no such patch"
    assert not list(Path("logs").glob("*agg*"))


def test_the_plan_shows_the_steps_and_no_pin_installs_nothing():
    pinned = MOCKER | {"dynamo": {"source": {"pypi": "1.6.1"}}, "setup_script": "s.sh"}
    script, install = plan(pinned, "--nodes", "n1")["setup"]
    assert script["argv"] == ["bash", "/configs/s.sh"] and install["argv"][-1] == "ai-dynamo==1.6.1"
    assert plan(MOCKER | {"dynamo": {"install": True}})["setup"] == []
    assert plan(MOCKER | {"dynamo": {"install": False, "source": {"pypi": "1.6.1"}}})["setup"] == []


def test_a_pin_to_source_plans_and_runs_only_when_allowed():
    pinned = {"dynamo": {"source": {"git": "x", "rev": "abc"}}}
    done = stoker("plan", write_recipe(MOCKER | pinned), "--json")
    assert json.loads(done.stdout)["processes"] and "warning[dynamo-source]" in done.stderr
    start(pinned).ends(15)
    allowed = start(pinned, "--allow", "dynamo-source")
    until(lambda: "started agg" in allowed.stderr)
