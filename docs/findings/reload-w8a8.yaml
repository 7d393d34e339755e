version: 1
description: A reload of W8A8 experts raises, because the worker sets no current config for it.
model: moe-tiny-w8a8
device: a3
instances:
  server:
    args: {quantization: ascend, max-model-len: 1024, max-num-seqs: 2, additional-config: {weight_nz_mode: 0}}
workload: {requests: 3, concurrency: 1, input_tokens: 100, output_tokens: 4}
faults:
- {kind: reload, instance: server, at: 0.01}
expect: {0.35.0rc1: [crash]}
