# SGLang behind Dynamo in the first layout. Each worker takes half a node, and `plan.py` sets the
# counts.
name: bench

model:
  path: hf:Qwen/Qwen3-32B
  container: lmsysorg/sglang:latest
  precision: fp8

resources:
  gpu_type: h200
  gpus_per_node: 8
  prefill_nodes: $role_nodes
  prefill_workers: $role_workers
  decode_nodes: $role_nodes
  decode_workers: $role_workers

frontend:
  type: dynamo
  args:
    router-mode: kv

backend:
  type: sglang
  prefill_environment: &environment
    NCCL_CUMEM_ENABLE: "1"
    PYTHONUNBUFFERED: "1"
    SGLANG_DISAGGREGATION_BOOTSTRAP_TIMEOUT: "600"
    SGLANG_DISAGGREGATION_WAITING_TIMEOUT: "600"
  decode_environment: *environment
  sglang_config:
    prefill:
      served-model-name: qwen
      tensor-parallel-size: 4
      disaggregation-mode: prefill
      disaggregation-transfer-backend: nixl
      context-length: 16384
      chunked-prefill-size: 16384
      kv-cache-dtype: fp8_e4m3
      mem-fraction-static: 0.85
      disable-radix-cache: true
    decode:
      served-model-name: qwen
      tensor-parallel-size: 4
      disaggregation-mode: decode
      disaggregation-transfer-backend: nixl
      context-length: 16384
      max-running-requests: 256
      kv-cache-dtype: fp8_e4m3
      mem-fraction-static: 0.85
      stream-interval: 10

benchmark:
  type: manual
