version: 1
description: PCP looks up the rotary table of a model that has none.
model: delta-tiny
device: a3
instances:
  server:
    args: {max-model-len: 2048, max-num-seqs: 4, num-gpu-blocks-override: 128, prefill-context-parallel-size: 2}
workload: {requests: 1, input_tokens: 300, output_tokens: 4}
expect: {0.35.0rc1: [start]}
