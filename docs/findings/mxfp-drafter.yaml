version: 1
description: A drafter that is not quantised gets the layout of the model's MXFP8 cache.
model: hybrid-tiny-w8a8c8-mxfp
device: 950dt
instances:
  server:
    env: {VLLM_KV_CACHE_LAYOUT: HND}
    args:
      max-model-len: 2048
      max-num-seqs: 4
      num-gpu-blocks-override: 128
      enforce-eager: true
      quantization: ascend
      kv-cache-dtype: mxfp8
      speculative-config: {method: dspark, model: draft-tiny, num_speculative_tokens: 3}
workload: {requests: 1, input_tokens: 300, output_tokens: 4}
expect: {0.35.0rc1: [crash]}
