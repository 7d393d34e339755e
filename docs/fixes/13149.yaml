version: 1
description: A shared expert has MXFP weights of four bits.
model: compressed-tiny
device: 950dt
instances:
  server:
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 2048
      tensor-parallel-size: 2
      enable-expert-parallel: true
      enforce-eager: true
      additional-config: {multistream_overlap_shared_expert: true}
workload: {requests: 2, input_tokens: 300, output_tokens: 8}
