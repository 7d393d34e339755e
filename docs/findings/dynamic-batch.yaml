version: 1
description: The scheduler for dynamic batches does not take an argument that vLLM passes.
target: 0.23.0
instances:
  server:
    args:
      additional-config: {SLO_limits_for_dynamic_batch: 50}
workload: {requests: 1}
expect: {0.23.0: [start]}
