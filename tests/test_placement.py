"""Workers, frontends and services onto nodes and ports."""

import collections
import json

from harness import flag, of_role, only_services, plan, refusal

import yaml

NODES = ("--nodes", ",".join(f"n{n}=198.18.0.{n + 1}" for n in range(3)), "--log-dir", "/logs")


def pair(engine, prefill, decode, **rest):
    return {"engine": engine, "roles": {"prefill": prefill, "decode": decode}} | rest


def places(planned, role):
    return [(p["nodes"], p.get("gpus")) for p in of_role(planned, role)]


def test_decode_starts_on_its_own_node_unless_colocated():
    prefill, decode = {"nodes": 1, "workers": 1, "gpus": 2}, {"nodes": 1, "workers": 2, "gpus": 1}
    assert places(plan(pair("vllm", prefill, decode)), "decode") == [
        (["node1"], [0]),
        (["node1"], [1]),
    ]
    together = plan(pair("vllm", prefill, decode | {"nodes": "colocate"}))
    assert [gpus for _, gpus in places(together, "decode")] == [[2], [3]]


def test_colocated_workers_never_share_a_gpu():
    prefill, decode = {"workers": 1, "gpus": 2}, {"nodes": "colocate", "workers": 1, "gpus": 4}
    assert "only 0 of 1 decode workers" in refusal(pair("vllm", prefill, decode))


def test_vllm_data_parallel_runs_one_process_on_each_node():
    role = {"nodes": 2, "workers": 1, "args": {"data-parallel-size": 4, "tensor-parallel-size": 2}}
    first, second = of_role(plan({"engine": "vllm", "roles": {"agg": role}}, *NODES), "agg")
    assert [flag(p, "--data-parallel-start-rank") for p in (first, second)] == ["0", "2"]
    assert flag(second, "--data-parallel-size-local") == "2"
    assert flag(second, "--data-parallel-address") == "198.18.0.1"
    assert "VLLM_PORT" in second["unset"]


def test_vllm_per_gpu_ranks_each_have_their_own_log():
    role = {"workers": 1, "args": {"data-parallel-size": 4}}
    engine = {"type": "vllm", "dp_launch_mode": "per_gpu"}
    ranks = of_role(plan({"engine": engine, "roles": {"agg": role}}), "agg")
    assert [flag(p, "--device-ids") for p in ranks] == list("0123")
    assert len({p["log"] for p in ranks}) == 4


def test_one_data_parallel_rank_gets_no_flags_that_vllm_would_refuse():
    role = {"workers": 1, "args": {"data-parallel-size": 1, "tensor-parallel-size": 4}}
    (worker,) = of_role(plan({"engine": "vllm", "roles": {"agg": role}}), "agg")
    assert "--data-parallel-hybrid-lb" not in worker["argv"]


def test_a_router_is_told_the_port_that_the_recipe_chose():
    prefill = {"workers": 1, "args": {"disaggregation-bootstrap-port": 30001}}
    frontend = {"type": "sglang-router", "enable_multiple_frontends": False}
    planned = plan(pair("sglang", prefill, {"nodes": 2, "workers": 2}, frontend=frontend), *NODES)
    assert " ".join(of_role(planned, "frontend")[0]["argv"][3:]) == (
        "--pd-disaggregation --prefill http://198.18.0.1:6100 30001 --decode http://198.18.0.2:6100"
        " --decode http://198.18.0.3:6100 --host 0.0.0.0 --port 8000"
    )


def test_several_nodes_get_frontends_behind_nginx():
    planned = plan(pair("mocker", {"workers": 1}, {"nodes": 2, "workers": 2}), *NODES)
    assert [p["nodes"] for p in of_role(planned, "frontend")] == [["n1"], ["n2"]]
    assert "server 198.18.0.3:8180" in planned["files"]["/logs/nginx.conf"]
    assert planned["endpoint"] == "http://198.18.0.1:8000"


def test_text_for_nginx_cannot_become_a_directive():
    frontend = {"nginx_keepalive_timeout": "1s; include /etc/passwd"}
    assert "bad-value" in refusal(pair("mocker", {"workers": 1}, {"workers": 1}, frontend=frontend))


def test_dedicated_nodes_are_set_aside():
    services = [{"name": "etcd", "type": "etcd", "placement": {"node": "dedicated"}}]
    benchmark = {"placement": {"node": "dedicated"}, "colocate_with_frontend": False}
    recipe = {"engine": "mocker", "roles": {"agg": {"workers": 1}}, "services": services}
    planned = plan(recipe | {"benchmark": benchmark})
    assert len(planned["nodes"]) == 3
    assert [of_role(planned, role)[0]["nodes"] for role in ("etcd", "agg")] == [
        ["node0"],
        ["node1"],
    ]


def test_trtllm_is_one_mpi_world_for_each_worker():
    decode = {"nodes": 2, "workers": 1, "args": {"tensor-parallel-size": 8}}
    rest = {"frontend": {"type": "trtllm_serve"}, "resources": {"gpu_type": "gb300"}}
    planned = plan(pair("trtllm", {"workers": 1}, decode, **rest), *NODES)
    (worker,) = of_role(planned, "decode")
    assert (worker["nodes"], worker["mpi_tasks"]) == (["n1", "n2"], 8)
    assert worker["argv"][:5] == ["numactl", "-m", "0,1", "trtllm-llmapi-launch", "trtllm-serve"]
    files = {path: yaml.safe_load(text) for path, text in planned["files"].items()}
    assert files[flag(worker, "--config")]["tensor_parallel_size"] == 8
    assert files["/logs/ser.yaml"]["generation_servers"]["urls"] == ["198.18.0.2:6100"]


def test_atom_keeps_its_own_spelling_and_amds_variable():
    prefill = {"workers": 1, "gpus": 2, "args": {"kv_cache_dtype": "fp8"}}
    rest = {"frontend": {"type": "atomesh"}, "resources": {"gpu_type": "mi355x"}}
    planned = plan(pair("atom", prefill, {"nodes": 2, "workers": 2}, **rest), *NODES)
    (worker,) = of_role(planned, "prefill")
    assert (flag(worker, "-tp"), flag(worker, "--kv_cache_dtype")) == ("2", "fp8")
    assert json.loads(flag(worker, "--kv-transfer-config"))["kv_role"] == "kv_producer"
    assert worker["env"]["ROCR_VISIBLE_DEVICES"] == "0,1"
    assert flag(of_role(planned, "frontend")[0], "--backend") == "atom"


def test_mooncake_and_lmcache_are_wired_to_the_workers():
    store = {"store_config": {"global_segment_size": "4GB"}, "device_names_by_gpu": list("aabb")}
    services = [
        {
            "name": "master",
            "type": "mooncake-master",
            "options": store,
            "args": ["--rpc_thread_num=2"],
        },
        {"name": "etcd", "type": "etcd", "external": "http://elsewhere:1"},
    ]
    prefill = {"workers": 2, "args": {"connector": "lmcache-mp"}}
    planned = plan(pair("vllm", prefill, {"nodes": 2, "workers": 2}, services=services), *NODES)
    env = of_role(planned, "prefill")[1]["env"]
    assert json.loads(planned["files"][env["MOONCAKE_CONFIG_PATH"]]) == {
        "global_segment_size": "4GB",
        "master_server_address": "198.18.0.1:8700",
        "device_name": "b",
    }
    assert env["ETCD_ENDPOINTS"] == "http://elsewhere:1" and not of_role(planned, "etcd")
    assert [w for w in of_role(planned, "master")[0]["argv"] if "thread" in w] == [
        "--rpc_thread_num=2"
    ]
    assert [p["nodes"] for p in of_role(planned, "lmcache-server")] == [["n0"]]


def test_a_generic_service_gets_its_placeholders():
    service = {
        "name": "s",
        "command": ["x", "{node_ip}/{head_ip}/{index}"],
        "placement": {"node": "all"},
    }
    assert of_role(plan(only_services(service), *NODES), "s")[2]["argv"] == [
        "x",
        "198.18.0.3/198.18.0.1/2",
    ]


def test_profiling_goes_before_the_command():
    profiling = {"type": "nsys", "aggregated": {"start_step": 5, "stop_step": 8}}
    recipe = {"engine": "vllm", "roles": {"agg": {"workers": 1}}, "profiling": profiling}
    (worker,) = of_role(plan(recipe), "agg")
    assert worker["argv"][:2] == ["nsys", "profile"]
    assert json.loads(flag(worker, "--profiler-config"))["max_iterations"] == 3


def test_in_a_thousand_nodes_no_port_is_used_twice_on_a_node():
    role = {"nodes": 500, "workers": 2000, "gpus": 1}
    used = collections.Counter()
    for process in plan(pair("vllm", role, role))["processes"]:
        ports = [int(value) for name, value in process["env"].items() if name.endswith("_PORT")]
        used.update((process["nodes"][0], port) for port in ports)
    assert len(used) == 16_000 and set(used.values()) == {1}
    assert all(1024 <= port <= 65535 and port not in (8000, 8180, 9450) for _, port in used)


def test_atom_divides_its_gpus_and_switches_caching_off():
    args = {"data-parallel-size": 2, "enable_prefix_caching": False}
    role = {
        "workers": 1,
        "gpus": 4,
        "args": args,
        "env": {"HIP_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"},
    }
    resources = {"gpu_type": "mi355x", "gpus_per_node": 8}
    recipe = {"engine": "atom", "frontend": {"type": "atom"}, "resources": resources}
    (worker,) = plan(recipe | {"roles": {"agg": role}})["processes"]
    assert flag(worker, "-tp") == "2" and "--no-enable_prefix_caching" in worker["argv"]
    assert "HIP_VISIBLE_DEVICES" not in worker["env"]


def test_an_old_dynamo_is_not_given_a_flag_that_it_lacks():
    for version, given in [("1.4.2", False), ("1.6.1", True)]:
        pin = {"source": {"pypi": version}}
        planned = plan({"engine": "trtllm", "dynamo": pin, "roles": {"agg": {"workers": 1}}})
        assert ("--publish-metrics" in of_role(planned, "agg")[0]["argv"]) == given
