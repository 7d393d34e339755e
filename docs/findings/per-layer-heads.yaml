version: 1
description: MooncakeConnectorV1 asks for one number of KV heads, and Gemma 4 has one for each layer.
model: wide-heads-tiny
instances:
  prefill:
    args:
      max-model-len: 2048
      enforce-eager: true
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_connector_extra_config: {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 1, tp_size: 1}}
workload: {requests: 1}
expect: {0.35.0rc1: [start]}
