version: 1
description: The mask of a recurrent model's drafts is overwritten while its copy to the device may still be queued.
model: hybrid-tiny
device: a3
instances:
  server:
    args:
      max-model-len: 2048
      max-num-seqs: 3
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 128
      data-parallel-size: 2
      enable-expert-parallel: true
      speculative-config: {method: mtp, num_speculative_tokens: 3}
      compilation-config: {cudagraph_capture_sizes: [12]}
workload:
  arrivals:
    - {at: 0, input_tokens: 300, output_tokens: 24, shared_prefix_tokens: 128}
    - {at: 5, input_tokens: 250, output_tokens: 12, shared_prefix_tokens: 128}
    - {at: 5, input_tokens: 700, output_tokens: 5, shared_prefix_tokens: 128}
expect: {0.35.0rc1: [race]}
