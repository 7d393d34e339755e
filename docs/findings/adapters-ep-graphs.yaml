version: 1
description: LoRA makes experts use all-to-all, which waits for the device while a graph is captured.
model: moe-tiny
instances:
  server:
    args: {tensor-parallel-size: 2, enable-expert-parallel: true, enable-lora: true, max-model-len: 2048, max-num-seqs: 4}
workload: {requests: 1}
expect: {0.35.0rc1: [kernel-input, start]}
