version: 1
description: MLAPO pads the query's heads to a power of two, and DCP gathers them with the padding.
target: 0.35.0rc1
model: delta-tiny-w4a8-mxfp
device: 950dt
instances:
  server:
    args:
      quantization: ascend
      tensor-parallel-size: 2
      decode-context-parallel-size: 2
      max-model-len: 16384
      max-num-seqs: 2
      compilation-config: {cudagraph_mode: FULL_DECODE_ONLY}
      speculative-config: {method: ngram, num_speculative_tokens: 2, prompt_lookup_max: 3}
      additional-config: {enable_mlapo: true}
workload: {requests: 1, input_tokens: 300, output_tokens: 8}
expect: {0.35.0rc1: [start]}
