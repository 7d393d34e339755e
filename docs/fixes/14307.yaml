version: 1
description: Decode ranks without the recompute scheduler take different kinds of step.
model: moe-tiny
device: a3
instances:
  prefill:
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 256
      enforce-eager: true
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 2, tp_size: 1}}
  decode:
    host: node1
    args:
      max-num-seqs: 4
      max-model-len: 2048
      num-gpu-blocks-override: 256
      data-parallel-size: 2
      enable-expert-parallel: true
      compilation-config: {cudagraph_mode: FULL_DECODE_ONLY, cudagraph_capture_sizes: [4]}
      max-num-batched-tokens: 4
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_consumer
        kv_port: 36100
        kv_connector_extra_config: {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 2, tp_size: 1}}
workload: {requests: 3, input_tokens: 30, output_tokens: 8, rate: 20}
