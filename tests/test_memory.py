"""Offload held against a node, before the start and while running."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest
import sysroot
from cluster import Hosts
from harness import Run, flag, needs_namespaces, of_role, report, stoker, until, write_recipe
from sysroot import GIB, cgroup_v1, cgroup_v2, grace
from test_offload import SIMPLE, connector, hicache, mooncake, vllm


def check(target, *args):
    """The exit code, and the severity and blame of each finding; then their text."""
    words = ["--", *shlex.split(target)] if isinstance(target, str) else [write_recipe(target)]
    done = stoker("check", "--here", "--sysroot=sysroot", "--json", *args, *words)
    findings = json.loads(done.stdout)["findings"]
    assert {finding["code"] for finding in findings} <= {"host-memory"}, findings
    return (done.returncode, *(f["severity"] for f in findings)), done.stdout


FITS, TIGHT, RECIPE, NODE = (0,), (0, "warning"), (15, "error"), (13, "error")


@pytest.mark.parametrize(
    "size, held, expected, said",
    [
        ("199GB", {}, FITS, ""),
        ("200GB", {}, TIGHT, "offers 940 GiB"),
        ("200GB", {"cache": 300}, TIGHT, "offers 940 GiB"),
        ("200GB", {"shmem": 60}, NODE, "tmpfs and shared memory 120 GiB"),
        ("223GB", {}, TIGHT, "fits is `global_segment_size: 223GB`"),
        ("224GB", {}, NODE, "processes 16 GiB"),
        ("404GB", {}, RECIPE, "1632 GiB"),
    ],
)
def test_only_free_and_reclaimable_memory_beside_cpus_counts(size, held, expected, said):
    grace(**held)
    outcome, text = check(mooncake(size))
    assert outcome == expected and said in text


@pytest.mark.parametrize("limit", [cgroup_v1, cgroup_v2])
def test_a_cgroup_above_this_process_limits_it(limit):
    grace()
    limit(840)
    outcome, text = check(mooncake())
    assert outcome == RECIPE and "job_1" in text and "global_segment_size: 198GB" in text
    assert check(mooncake(), "--rank-memory=6GiB")[0] == TIGHT
    assert check(mooncake(), "--rank-memory=6GiB", "--rank-headroom=6GiB")[0] == FITS


def test_a_launch_without_offload_is_not_judged():
    grace(anon=477)
    assert check(vllm())[0] == FITS


def test_numactl_confines_a_command_to_its_nodes():
    grace()
    command = "sglang serve --tp 4 --enable-hierarchical-cache --hicache-size 150"
    assert check(command)[0] == FITS
    assert check(f"numactl -N all --membind=1 {command}")[0] == RECIPE


NATIVE = "vllm serve m -tp 4 --kv-offloading-size"
HICACHE = "sglang serve --enable-hierarchical-cache"


@pytest.mark.parametrize(
    "script, expected",
    [
        (f"lmcache server --l1-size-gb 600 & {NATIVE} 600", RECIPE),
        (f"{NATIVE} 600 2>&1 || {NATIVE} 500", FITS),
        (f"export SIZE=999; {NATIVE} $SIZE", RECIPE),
        (f"TP=8; {HICACHE} --tp=${{TP}} --hicache-size 300", RECIPE),
        (f"{NATIVE} $UNSET", TIGHT),
        (f"{HICACHE} --hicache-ratio 100", TIGHT),
        (f"{NATIVE} 999 -dp 4 -dpl 0", FITS),
        ("vllm serve m -tp 16 --distributed-executor-backend ray --cpu-offload-gb 100", FITS),
        ("mooncake_client -global_segment_size=2000GB", RECIPE),
    ],
)
def test_a_script_is_read_as_far_as_it_can_be(script, expected):
    grace()
    assert check(f"bash -c '{script}'")[0] == expected


def test_flags_in_a_config_file_count():
    grace()
    Path("flags.yaml").write_text("tensor-parallel-size: 4\ncpu-offload-gb: 300\n")
    command = "vllm serve m --port 8000 --config flags.yaml"
    assert check(command)[0] == RECIPE
    assert check(f"{command} --tensor-parallel-size 2")[0] == FITS


def test_lmcache_keeps_one_pool_for_an_mla_model():
    grace()
    transfer = json.dumps(connector("LMCacheConnectorV1"))
    command = (
        f"env LMCACHE_MAX_LOCAL_CPU_SIZE=300 vllm serve . -tp 8 --kv-transfer-config '{transfer}'"
    )
    assert check(command)[0] == RECIPE
    Path("config.json").write_text('{"kv_lora_rank": 512}')
    assert check(command)[0] == FITS


def test_the_tightest_limit_is_named_and_the_size_that_is_suggested_passes():
    grace()
    cgroup_v2(300)
    text = check(mooncake("404GB"), "--rank-memory=64GiB")[1]
    assert "300 GiB of the cgroup" in text and "set `global_segment_size: 7GB`" in text
    assert check(mooncake("7GB"), "--rank-memory=64GiB")[0] == FITS


def test_mooncake_binds_an_equal_part_beside_each_of_its_nics():
    grace()
    sysroot.numa_node(1, 478, shmem=200)
    for number in (0, 1):
        sysroot.write(f"sys/class/infiniband/mlx5_{number}/device/numa_node", number)
    assert check(mooncake("150GB", store={"protocol": "tcp"}))[0] == FITS
    assert check(mooncake("150GB"))[0] == NODE


def test_huge_pages_are_a_pool_of_their_own():
    grace()
    for name in ("nr_hugepages", "free_hugepages"):
        sysroot.write(f"sys/kernel/mm/hugepages/hugepages-1048576kB/{name}", 40)
    huge = {"SGLANG_HUGEPAGE_SIZE": "1GB"}
    assert check(hicache(huge, hicache_size=10))[0] == FITS
    assert check(hicache(huge, hicache_size=11))[0] == FITS, "SGLang falls back to ordinary memory"
    assert check(hicache(huge, hicache_size=300))[0] == RECIPE
    huge = {"MC_STORE_USE_HUGEPAGE": "0", "MC_STORE_HUGEPAGE_SIZE": "1GB"}
    assert check(mooncake("10GB", env=huge))[0] == FITS
    outcome, text = check(mooncake("11GB", env=huge))
    assert outcome == RECIPE and "huge pages" in text
    assert check(mooncake("1GB", env={"MC_STORE_USE_HUGEPAGE": "1"}))[0] == RECIPE


def test_native_offload_must_fit_dev_shm():
    grace()
    Path("sysroot/dev").mkdir()
    Path("sysroot/dev/shm").symlink_to("/dev/shm")
    space = os.statvfs("/dev/shm")
    size = space.f_blocks * space.f_frsize // GIB + 1
    sysroot.numa_node(0, 4 * size + 100)
    outcome, text = check(vllm(kv_offloading_size=size))
    assert outcome[1:] == ("error",) and "/dev/shm" in text
    assert check(vllm(connector(SIMPLE, cpu_bytes_to_use=size * GIB)))[0] == FITS


def test_rdma_needs_a_memlock_limit_that_holds_a_segment():
    grace()
    sysroot.write("proc/self/limits", "Max locked memory  8388608  8388608  bytes")
    assert check(mooncake("9GB"))[0] == NODE
    assert check(mooncake("9GB", store={"protocol": "tcp"}))[0] == FITS


def test_exec_refuses_before_it_starts_and_sizes_a_private_copy(programs):
    grace()
    programs("vllm", 'cp "$MOONCAKE_CONFIG_PATH" part && mv part seen; exec sleep 60')
    Path("store.json").write_text(original := '{"global_segment_size": "999GB"}')
    transfer = json.dumps(connector("MooncakeStoreConnector"))
    command = ["--", "vllm", "serve", "m", "-tp", "2", "--kv-transfer-config", transfer]
    variables = {"MOONCAKE_CONFIG_PATH": "store.json", "STOKER_SYSROOT": "sysroot"}
    Run("exec", *command, **variables).ends(15)
    assert report()["verdict"]["cause"] == "host-memory" and not Path("seen").exists()
    run = Run("exec", "--offload-budget=50%", *command, **variables)
    until(Path("seen").exists)
    run.stop()
    assert json.loads(Path("seen").read_text()) == {"global_segment_size": 231 * GIB}
    assert Path("store.json").read_text() == original


@needs_namespaces
def test_a_worker_takes_the_share_of_its_smallest_node(fake_engines, tmp_path):
    grace(anon=278)
    Path("sysroot").rename("n2")
    grace()
    Path("sysroot").rename("n1")
    recipe = vllm(connector(SIMPLE, cpu_bytes_to_use_per_rank=1), gpus=8, nodes=2)
    recipe |= {"resources": {"gpus_per_node": 4}}
    arguments = [write_recipe(recipe), "--nodes=n[1-2]", "--offload-budget=50%"]
    hosts = Hosts(2, tmp_path)
    try:
        runs = [Run("run", *arguments, "--sysroot", n, prefix=hosts.on(n)) for n in hosts.names]
        assert stoker("wait", "198.18.0.1", "--timeout=30").returncode == 0
        runs[0].stop()
        runs[1].ends(0)
    finally:
        hosts.close()
    for name in hosts.names:
        (worker,) = of_role(report(name)["plan"], "agg")
        assert str(50 * GIB) in flag(worker, "--kv-transfer-config")


def test_falling_headroom_warns_once_and_the_report_has_the_peak():
    grace()
    script = "import os, time; pool = b'x' * (200 << 20); time.sleep(2)"
    script += "; os.mkdir('full'); time.sleep(60)"
    run = Run("exec", "--sysroot=sysroot", "--", sys.executable, "-c", script)
    until(Path("full").exists)
    grace(anon=470)
    until(lambda: "of host memory is left" in run.stderr)
    pid = run.status()["processes"][0]["pid"]
    run.stop()
    assert run.stderr.count("warning[host-memory]") == 1 and f"(pid {pid}) +" in run.stderr
    (peak,) = report()["peaks"]
    assert peak["pid"] == pid and 200 << 20 < peak["bytes"] < 300 << 20
