version: 1
description: A release that falls back from model runner V2 gives wrong tokens with full graphs.
target: 0.23.0
instances:
  server:
    env: {VLLM_USE_V2_MODEL_RUNNER: "1"}
workload: {requests: 1}
expect: {0.23.0: [wrong-kv]}
