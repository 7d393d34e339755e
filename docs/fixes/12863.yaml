version: 1
description: DeepSeek-V3.2 is handed from two ranks to one.
model: sparse-tiny
device: a3
instances:
  prefill:
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 256
      tensor-parallel-size: 2
      enforce-eager: true
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: {prefill: {dp_size: 1, tp_size: 2}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    host: node1
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 256
      enforce-eager: true
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_consumer
        kv_port: 36100
        kv_connector_extra_config: {prefill: {dp_size: 1, tp_size: 2}, decode: {dp_size: 1, tp_size: 1}}
workload: {requests: 2, input_tokens: 300, output_tokens: 8}
runner: light
