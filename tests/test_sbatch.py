"""The job script's use of Pyxis, against stand-ins for Slurm's commands that record their words."""

import subprocess
from pathlib import Path

from harness import LOCAL, STOKER, environment, stoker, write_recipe

RECIPE = {
    "model": {"path": "/models/it's", "container": "engine"},
    "engine": "vllm",
    "roles": {"prefill": {"workers": 1}, "decode": {"nodes": 1, "workers": 1}},
    "slurm": {"time_limit": "4:00:00"},
    "srun_options": {"mem": "0", "comment": "$(touch pwned)"},
    "extra_mount": ["$STORE/a b:/a"],
    "container_mounts": {"/cache/{job_id}": "/cache"},
}


def script(recipe):
    Path("srtslurm.yaml").write_text("default_account: lab\ncontainers: {engine: /images/e.sqsh}\n")
    return stoker("sbatch", write_recipe(recipe), "--log-dir", "out", STORE="/store")


def test_each_image_gets_a_step_and_recipe_text_stays_text(programs):
    programs("srun", 'printf "%s\\n" "$@" >step.$$')
    programs("scontrol", "echo gpu1; echo gpu2")
    programs("scancel", "true")
    Path("job.sh").write_text(text := script(RECIPE).stdout)
    assert {"#SBATCH --nodes=2", "#SBATCH --account=lab", "#SBATCH --time=4:00:00"} <= set(
        text.splitlines()
    )
    subprocess.run([LOCAL / "tools/bin/shellcheck", "--severity=warning", "job.sh"], check=True)
    subprocess.run(["bash", "job.sh"], env=environment(SLURM_JOB_ID=7), check=True)

    nginx, main = sorted(
        (path.read_text().splitlines() for path in Path().glob("step.*")),
        key=lambda words: "run" in words,
    )
    assert {"--container-image=/images/e.sqsh", "--delegate=nginx", "--model-dir=/model"} <= set(
        main
    )
    assert {"--container-image=nginx:1.27.4", "--nodelist=gpu1"} <= set(nginx)
    assert nginx[-4:] == [STOKER, "part", "nginx", "0"]
    (mounts,) = [
        word.split("=")[1].split(",") for word in main if word.startswith("--container-mounts")
    ]
    assert {
        f"{Path.cwd()}/out/7:/logs",
        "/models/it's:/model",
        "/store/a b:/a",
        "/cache/7:/cache",
    } <= set(mounts)
    assert "--comment=$(touch pwned)" in main and not Path("pwned").exists()


def test_a_directive_cannot_hold_a_second_line():
    done = script(RECIPE | {"sbatch_directives": {"comment": "a\ntouch pwned"}})
    assert (done.returncode, done.stdout) == (15, "")
