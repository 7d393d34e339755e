version: 1
description: On the 310P, a server with two ranks crashes as model runner V2 warms up.
target: 0.35.0rc1
device: 310p3
instances:
  server:
    env: {VLLM_USE_V2_MODEL_RUNNER: "1"}
    args: {tensor-parallel-size: 2, dtype: float16, max-model-len: 1024}
workload: {requests: 1}
expect: {0.35.0rc1: [start]}
