version: 1
description: DeepSeek-V4's worker shares its config with the engine, which changes the block size.
target: 0.26.0rc1
model: compressed-tiny
device: a3
runner: light
instances:
  server:
    args: {max-model-len: 2048, num-gpu-blocks-override: 2048}
workload: {requests: 1}
expect: {0.26.0rc1: [start], 0.35.0rc1: []}
