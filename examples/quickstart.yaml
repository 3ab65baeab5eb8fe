# Dynamo's frontend with one prefill and one decode worker, on one node and without a GPU.
# The mocker schedules requests as vLLM would, and invents the tokens.
schema: 2
name: quickstart

model:
  path: hf:HuggingFaceTB/SmolLM2-135M-Instruct

resources:
  gpus_per_node: 2

frontend:
  type: dynamo

engine: mocker
roles:
  prefill:
    nodes: 1
    workers: 1
    gpus: 1
    args: &mocker
      model-name: smol
  decode:
    nodes: colocate
    workers: 1
    gpus: 1
    args: *mocker
