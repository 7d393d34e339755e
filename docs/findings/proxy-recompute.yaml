version: 1
description: Decode runs out of blocks, and upstream's proxy has the requests recomputed.
target: 0.35.0rc1
runner: light
frontend: real
instances:
  prefill:
    args:
      max-model-len: 1024
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    args:
      max-model-len: 1024
      num-gpu-blocks-override: 10
      additional-config: {recompute_scheduler_enable: true}
      kv-transfer-config:
        {kv_connector: MooncakeConnectorV1, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 4, input_tokens: 250, output_tokens: 40, prompt: chat}
expect: {0.35.0rc1: [response]}
