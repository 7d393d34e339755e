version: 1
description: Decode pulls a drafter's heads from two ranks, and does not lay them out anew.
target: 0.26.0rc1
model: deepseek-tiny
runner: light
instances:
  prefill:
    args:
      tensor-parallel-size: 2
      max-model-len: 2048
      speculative-config: &drafts {method: eagle3, model: draft-model, num_speculative_tokens: 1}
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 2}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    args:
      max-model-len: 2048
      speculative-config: *drafts
      kv-transfer-config:
        {kv_connector: MooncakeConnectorV1, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 4, input_tokens: 300, output_tokens: 8}
expect: {0.26.0rc1: [wrong-kv], 0.35.0rc1: []}
