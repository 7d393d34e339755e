version: 1
description: A request runs to the end of the context, and DSpark drafts past it.
target: 0.26.0rc1
instances:
  server:
    args:
      max-model-len: 256
      max-num-seqs: 4
      max-num-batched-tokens: 1024
      enforce-eager: true
      speculative-config: {method: dspark, model: draft-tiny, num_speculative_tokens: 3}
workload: {requests: 1, input_tokens: 244, output_tokens: 12}
expect: {0.26.0rc1: [kernel-input], 0.35.0rc1: []}
