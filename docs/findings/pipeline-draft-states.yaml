version: 1
description: The last stage gets the states that the drafter reads from an earlier stage twice.
model: compressed-tiny
device: a3
instances:
  server:
    args:
      max-model-len: 2048
      max-num-seqs: 4
      num-gpu-blocks-override: 2048
      enforce-eager: true
      pipeline-parallel-size: 2
      speculative-config: {method: dspark, num_speculative_tokens: 5}
workload: {requests: 1, input_tokens: 300, output_tokens: 4}
expect: {0.35.0rc1: [start]}
