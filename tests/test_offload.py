"""What each offload setting takes, and how a budget rewrites it.

Each expected value follows the file of that program which the comment names.
"""

import json

import pytest
from harness import direct, flag, of_role, only_services, plan, refusal, stoker
from sysroot import GIB

import yaml

GB, MIB = 10**9, 1 << 20
NODES = ("--nodes", "n[0-1]")


def connector(name, **extra):
    return {"kv_connector": name, "kv_role": "kv_both", "kv_connector_extra_config": extra}


def vllm(transfer=None, env=None, gpus=4, nodes=1, **args):
    args = {"tensor_parallel_size": gpus} | args
    args |= {"kv_transfer_config": json.dumps(transfer)} if transfer else {}
    return direct(gpus=gpus, nodes=nodes, args=args, env=env or {})


def mooncake(size="200GB", transfer=None, store=None, **args):
    store = {"global_segment_size": size, "local_buffer_size": "4GB"} | (store or {})
    master = {"name": "master", "type": "mooncake-master", "options": {"store_config": store}}
    return vllm(transfer or connector("MooncakeStoreConnector"), **args) | {"services": [master]}


def hicache(env=None, **args):
    args = {"tp_size": 4, "enable_hierarchical_cache": True} | args
    return direct("sglang", gpus=4, args=args, env=env or {})


def trtllm(size):
    args = {"tensor_parallel_size": 4, "kv_cache_config": {"host_cache_size": size}}
    return direct("trtllm", gpus=4, args=args) | {"frontend": {"type": "trtllm_serve"}}


def service(command, **env):
    return only_services({"name": "store", "command": command.split(), "env": env})


def taken(recipe, *args):
    return plan(recipe, *NODES, *args)["offload_bytes"]["n0"]


DP2 = {"tensor_parallel_size": 2, "data_parallel_size": 2}
SIMPLE = "SimpleCPUOffloadConnector"
NESTED = connector(
    "MultiConnector", connectors=[connector("NixlConnector"), connector("MooncakeStoreConnector")]
)
SIZED = {
    # vllm/distributed/mooncake_store.py
    "mooncake": (mooncake(), 4 * 204 * GIB),
    "mooncake-nested": (mooncake("1.5gb", NESTED), 22 * GIB),
    # vllm/config/vllm.py
    "native": (vllm(kv_offloading_size=10.5, **DP2), 21 * GIB),
    # vllm/v1/kv_offload/cpu/spec.py
    "offloading": (vllm(connector("OffloadingConnector", cpu_bytes_to_use=GB), **DP2), 2 * GB),
    # vllm/.../simple_cpu_offload_connector.py
    "simple-default": (vllm(connector(SIMPLE)), 8 * GIB),
    "simple": (vllm(connector(SIMPLE, cpu_bytes_to_use=1, cpu_bytes_to_use_per_rank=GB)), 4 * GB),
    # lmcache/inprocess/v1/config.py
    "lmcache-default": (vllm(connector("LMCacheConnectorV1")), 20 * GIB),
    "lmcache": (
        vllm(connector("LMCacheConnectorV1"), {"LMCACHE_MAX_LOCAL_CPU_SIZE": 2.5}),
        10 * GIB,
    ),
    # lmcache/v1/distributed/config.py
    "lmcache-server": (service("lmcache server --l1-size-gb 100"), 100 * GIB),
    # Dynamo's block_manager/distributed/leader.rs
    "kvbm": (vllm(connector("DynamoConnector"), {"DYN_KVBM_CPU_CACHE_GB": 30}, **DP2), 60 * GB),
    # sglang/srt/mem_cache/pool_host/base.py
    "hicache": (hicache(hicache_size=135), 540 * GB),
    # sglang/srt/mem_cache/storage/mooncake_store/mooncake_store.py
    "hicache-mooncake": (
        hicache(
            {"MOONCAKE_GLOBAL_SEGMENT_SIZE": "40gb"},
            hicache_size=10,
            hicache_storage_backend="mooncake",
        ),
        40 * GB + 40 * GIB + 64 * MIB,
    ),
    # tensorrt_llm/llmapi/llm_args.py
    "trtllm": (trtllm(180 * GIB), 720 * GIB),
    # mooncake-store/src/real_client_main.cpp
    "mooncake-client": (service("mooncake_client --global_segment_size=1T"), 1024 * GIB),
    # mooncake/mooncake_config.py
    "mooncake-service": (service("python3 -m mooncake.mooncake_store_service"), 4224 * MIB),
}
UNSIZED = {
    "weights": (vllm(cpu_offload_gb=10), 40 * GIB),
    "no-connector": (mooncake(transfer=connector("NixlConnector")), 0),
    "no-prefix-cache": (vllm(connector(SIMPLE), enable_prefix_caching=False), 0),
    "size-is-ignored": (vllm(kv_offloading_size=9, kv_offloading_backend="lmcache"), 0),
    "disk": (vllm(connector(SIMPLE, kv_offload_backend="disk")), 0),
    "context-parallel": (
        hicache(hicache_size=1, hicache_storage_backend="mooncake", attn_cp_size=4),
        4 * GB + 16 * GIB + 64 * MIB,
    ),
    "ratio": (hicache(hicache_ratio=6), None),
}


@pytest.mark.parametrize("case", SIZED | UNSIZED)
def test_what_a_setting_takes(case):
    recipe, expected = (SIZED | UNSIZED)[case]
    assert taken(recipe) == expected


@pytest.mark.parametrize("case", SIZED)
def test_a_budget_is_met_but_for_rounding(case):
    rounding = 4 * GB if "hicache" in case else GB
    assert 601 * GB - rounding < taken(SIZED[case][0], "--offload-budget=601GB") <= 601 * GB


def test_a_share_is_written_in_the_unit_and_scope_of_its_setting():
    def worker(case, budget):
        planned = plan(SIZED[case][0], *NODES, "--offload-budget", budget)
        return of_role(planned, "agg")[0], planned["files"]

    assert flag(worker("native", "560GiB")[0], "--kv-offloading-size") == "280"
    assert flag(worker("hicache", "603GB")[0], "--hicache-size") == "150"
    assert worker("lmcache", "10GiB")[0]["env"]["LMCACHE_MAX_LOCAL_CPU_SIZE"] == "2.5"
    assert worker("kvbm", "601GB")[0]["env"]["DYN_KVBM_CPU_CACHE_GB"] == "300.5"
    process, files = worker("trtllm", "600GB")
    (path,) = set(process["argv"]) & set(files)
    assert yaml.safe_load(files[path])["kv_cache_config"] == {"host_cache_size": 150 * GB}
    process, files = worker("mooncake", "416GiB")
    store = json.loads(files[process["env"]["MOONCAKE_CONFIG_PATH"]])
    assert (store["global_segment_size"], store["local_buffer_size"]) == (100 * GIB, "4GB")


def test_the_ranks_of_a_worker_get_equal_shares_though_one_node_has_a_store_too():
    recipe = vllm(connector(SIMPLE), gpus=8, nodes=2) | {"resources": {"gpus_per_node": 4}}
    recipe |= {"services": service("lmcache server --l1-size-gb 8")["services"]}
    planned = plan(recipe, *NODES, "--offload-budget=100GiB")
    assert len({flag(p, "--kv-transfer-config") for p in of_role(planned, "agg")}) == 1
    assert 99 * GIB < planned["offload_bytes"]["n0"] <= 100 * GIB
    assert planned["offload_bytes"]["n1"] < 99 * GIB


@pytest.mark.parametrize(
    "recipe, budget, named",
    [
        (vllm(offload_group_size=4, kv_offloading_size=1), "1GB", "offload-group-size"),
        (hicache(hicache_ratio=2, served_model_name="DeepSeek-V4"), "90GB", "hicache-size"),
        (mooncake(), "10GiB", "global_segment_size"),
    ],
)
def test_what_cannot_be_sized_is_refused_by_name(recipe, budget, named):
    message = refusal(recipe, "--offload-budget", budget)
    assert "offload-budget" in message and named in message


@pytest.mark.parametrize(
    "recipe",
    [
        mooncake("200GiB"),
        mooncake("1TB"),
        mooncake("9" * 30),
        hicache(hicache_size=1.5),
        vllm(kv_offloading_size="9GB"),
    ],
)
def test_a_spelling_that_the_program_rejects_is_refused(recipe):
    assert "bad-value" in refusal(recipe)


def test_mooncakes_mode_must_agree_with_its_segment():
    assert "conflict" in refusal(mooncake(0))
    assert "conflict" in refusal(mooncake(store={"mode": "standalone-store"}))
    assert taken(mooncake(0, store={"mode": "standalone-store"})) == 16 * GIB


def test_the_plan_says_how_sure_a_figure_is():
    def shown(recipe):
        plan(recipe | {"resources": {"gpu_type": "h100", "gpus_per_node": 4}})
        return stoker("plan", "recipe.yaml").stdout

    assert "4 x 200 GiB = 800 GiB\n" in shown(mooncake())
    assert ", or more" in shown(hicache(hicache_size=10))
    assert "from 0 to 480 GiB" in shown(hicache(hicache_ratio=3, mem_fraction_static=0.5))
