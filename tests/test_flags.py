"""A role's `args` into a command line."""

import json
import subprocess

import pytest
from harness import direct, flag, of_role, plan, refusal, stoker, write_recipe

HEAD = "schema: 2\nmodel: {path: /m}\nengine: vllm\nfrontend: {type: vllm}\n"
ROLE = "roles:\n  agg:\n    workers: 1\n    args:\n"


def worker(args, engine="vllm"):
    return of_role(plan(direct(engine, args=args)), "agg")[0]


def compilation(args):
    process = worker(args)
    assert not [word for word in process["argv"] if word.startswith(("--cudagraph-m", "--cc"))]
    return json.loads(flag(process, "--compilation-config"))


@pytest.mark.parametrize("key", ["cudagraph_mode", "cudagraph-mode", "cc.cudagraph_mode"])
@pytest.mark.parametrize("config", ['{"mode": 3}', {"mode": 3}])
def test_a_field_joins_the_compilation_config(key, config):
    merged = compilation({"compilation-config": config, key: "FULL"})
    assert merged == {"mode": 3, "cudagraph_mode": "FULL"}


def test_nested_fields_merge_and_keep_their_types():
    args = {
        "compilation_config": {"pass_config": {"a": True}, "custom_ops": ["none"]},
        "compilation-config.pass_config.b": "false",
        "compilation-config.custom_ops+": "+rms_norm",
        "compile-sizes": 8,
    }
    assert compilation(args) == {
        "pass_config": {"a": True, "b": False},
        "custom_ops": ["none", "+rms_norm"],
        "compile_sizes": [8],
    }


def test_a_field_that_is_a_flag_itself_stays_one():
    process = worker({"cudagraph_capture_sizes": [1, 2]})
    assert process["argv"][-3:] == ["--cudagraph-capture-sizes", "1", "2"]


def test_dotted_keys_of_other_options_are_not_dropped_either():
    process = worker({"speculative-config": '{"method": "mtp"}', "speculative-config.n_k": 2})
    assert json.loads(flag(process, "--speculative-config")) == {"method": "mtp", "n_k": 2}


def test_two_values_for_one_field_show_both_lines():
    args = "      compilation-config:\n        cudagraph_mode: NONE\n      cudagraph_mode: FULL\n"
    message = refusal(HEAD + ROLE + args)
    assert "error[conflict]" in message
    assert "10 |         cudagraph_mode: NONE" in message
    assert "11 |       cudagraph_mode: FULL" in message


@pytest.mark.parametrize(
    ("engine", "args", "words"),
    [
        ("vllm", {"enable-prefix-caching": False}, ["--no-enable-prefix-caching"]),
        ("vllm", {"enable_prefix_caching": "False"}, ["--no-enable-prefix-caching"]),
        (
            "vllm",
            {"async-scheduling": False, "no-async-scheduling": True},
            ["--no-async-scheduling"],
        ),
        ("vllm", {"disable-log-stats": False, "no-enforce-eager": False}, []),
        ("vllm", {"enforce-eager": "True", "seed": None}, ["--enforce-eager"]),
        ("vllm", {"hf-overrides": {"a": [True, None]}}, ["--hf-overrides", '{"a":[true,null]}']),
        ("vllm", {"new-flag": "-x; $(y)"}, ["--new-flag=-x; $(y)"]),
        ("vllm", {"max_model_len": 1, "max-model-len": 2}, ["--max-model-len", "2"]),
        ("sglang", {"enable-dp-attention": False}, []),
        ("sglang", {"tp-size": 2, "tensor_parallel_size": 2}, ["--tensor-parallel-size", "2"]),
        ("sglang", {"cuda_graph_bs": [1, 2]}, ["--cuda-graph-bs", "1", "2"]),
    ],
)
def test_values_become_words(engine, args, words):
    assert worker(args, engine)["argv"] == worker({}, engine)["argv"] + words


def test_false_for_an_unknown_flag_is_never_silent():
    done = stoker("plan", write_recipe(direct(args={"enable-the-future": False})))
    assert done.returncode == 0 and "warning[unknown-switch]" in done.stderr


def test_dynamo_is_not_given_the_negation_of_a_server_flag():
    recipe = direct(args={"enable-auto-tool-choice": False}) | {"frontend": {"type": "dynamo"}}
    assert "tool-choice" not in str(of_role(plan(recipe), "agg")[0]["argv"])


def test_the_recipes_own_value_stands_once():
    planned = plan(direct("sglang", args={"port": 9000}))
    assert flag(planned["processes"][0], "--port") == "9000"
    assert planned["endpoint"] == "http://127.0.0.1:9000"


def test_every_change_is_listed_with_its_line():
    args = "      port: 1\n      cudagraph_mode: FULL\n      enable-prefix-caching: false\n"
    changes = {
        entry.get("line"): entry["change"] for entry in plan(HEAD + ROLE + args)["adjustments"]
    }
    assert "--port 1" in changes[9]
    assert "--compilation-config" in changes[10]
    assert "--no-enable-prefix-caching" in changes[11]


def test_the_whole_plan_can_be_pasted_into_a_shell(fake_engines, programs):
    programs("vllm", 'printf "%s\\0" "$ODD" "$@"')
    recipe = direct(args={"chat-template": "it's\n$(x) `y` !z"}, env={"ODD": "a 'b' \"c\""})
    recipe["name"] = "two\nlines; touch pwned"
    script = stoker("plan", write_recipe(recipe)).stdout
    words = subprocess.check_output(["bash", "-ec", script], text=True).split("\0")[:-1]
    assert words == ["a 'b' \"c\"", *plan(recipe)["processes"][0]["argv"][1:]]


def test_secrets_are_masked_in_plans_and_snippets():
    recipe = direct(args={"api-key": ["hunter2"]}, env={"HF_TOKEN": "hunter2", "BAD": [1]})
    assert "hunter2" not in refusal(recipe)
    del recipe["roles"]["agg"]["env"]["BAD"]
    assert "hunter2" not in json.dumps(plan(recipe)) + stoker("plan", "recipe.yaml").stdout
    assert "hunter2" not in refusal(HEAD + ROLE + "      hf-token: hunter2\n      hf_token: [\n")


@pytest.mark.parametrize(
    ("inherited", "variable", "lists"),
    [
        ({}, "CUDA_VISIBLE_DEVICES", ["0,1", "2,3"]),
        ({"CUDA_VISIBLE_DEVICES": "7,5,GPU-a,1"}, "CUDA_VISIBLE_DEVICES", ["7,5", "GPU-a,1"]),
        ({"ROCR_VISIBLE_DEVICES": "4,5,6,7"}, "ROCR_VISIBLE_DEVICES", ["4,5", "6,7"]),
        ({"HIP_VISIBLE_DEVICES": "4,5,6,7"}, "HIP_VISIBLE_DEVICES", ["4,5", "6,7"]),
    ],
)
def test_gpus_index_into_what_the_job_was_given(inherited, variable, lists):
    recipe = direct("sglang", gpus=2, workers=2) | {"frontend": {"type": "dynamo"}}
    workers = of_role(plan(recipe, **inherited), "agg")
    assert [process["env"][variable] for process in workers] == lists


def test_vllm_looks_its_device_ids_up_itself():
    (process,) = plan(direct(gpus=2), CUDA_VISIBLE_DEVICES="6,7")["processes"]
    assert flag(process, "--device-ids") == "0,1" and "CUDA_VISIBLE_DEVICES" not in process["env"]


def test_a_recipes_own_device_list_cannot_leave_the_job():
    recipe = direct("sglang", gpus=4, env={"CUDA_VISIBLE_DEVICES": "3,2,1,0"})
    (process,) = plan(recipe, CUDA_VISIBLE_DEVICES="4,5,6,7")["processes"]
    assert process["env"]["CUDA_VISIBLE_DEVICES"] == "7,6,5,4"


def test_too_few_gpus_blames_the_node():
    assert "too-few-gpus" in refusal(direct(gpus=4), code=13, CUDA_VISIBLE_DEVICES="4,5")


def test_a_dotted_key_changes_the_connector_and_does_not_replace_it():
    agg = {"nodes": 1, "workers": 1, "args": {"kv-transfer-config.kv_buffer_size": 5}}
    recipe = {"engine": {"type": "vllm", "connector": "lmcache"}, "roles": {"agg": agg}}
    config = json.loads(flag(of_role(plan(recipe), "agg")[0], "--kv-transfer-config"))
    assert (config["kv_connector"], config["kv_buffer_size"]) == ("LMCacheConnectorV1", 5)


def test_a_script_that_needs_mending_is_refused_with_the_mended_line():
    done = stoker("check", "--", "bash", "-c", "cd /; vllm serve m --cudagraph_mode FULL")
    assert done.returncode == 15 and '{"cudagraph_mode":"FULL"}' in done.stderr.replace("\\", "")
