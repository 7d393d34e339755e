version: 1
description: The capture of a piecewise graph waits for metadata that its warm-up has used up.
model: replayed-tiny-w4a8-mxfp
device: 950dt
instances:
  server:
    args: {quantization: ascend, max-model-len: 2048, max-num-seqs: 4, num-gpu-blocks-override: 2048}
workload: {requests: 1, input_tokens: 300, output_tokens: 4}
expect: {0.35.0rc1: [start]}
