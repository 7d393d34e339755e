version: 1
description: Prefill pushes a shared prefix that another request of the same step has yet to compute.
target: 0.35.0rc1
instances:
  prefill:
    args:
      enforce-eager: true
      kv-transfer-config:
        {kv_connector: MooncakeConnectorV2, kv_role: kv_producer, kv_port: 36000, kv_connector_extra_config: {use_layerwise: true}}
  decode:
    host: node1
    args:
      enforce-eager: true
      kv-transfer-config:
        {kv_connector: MooncakeConnectorV2, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: {use_layerwise: true}}
workload:
  arrivals:
  - {at: 0, input_tokens: 203, output_tokens: 2}
  - {at: 0, input_tokens: 384, output_tokens: 2, shared_prefix_tokens: 128}
  - {at: 0, input_tokens: 210, output_tokens: 2, shared_prefix_tokens: 128}
expect: {0.35.0rc1: [race, wrong-kv]}
