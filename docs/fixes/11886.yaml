version: 1
description: A latent model has a drafter with two KV heads, and decode has fewer ranks than prefill.
model: deepseek-tiny
runner: light
instances:
  prefill:
    args:
      tensor-parallel-size: 4
      max-model-len: 2048
      speculative-config: &drafts {method: eagle3, model: two-heads, num_speculative_tokens: 1}
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 4}, decode: {dp_size: 1, tp_size: 2}}
  decode:
    args:
      tensor-parallel-size: 2
      max-model-len: 2048
      speculative-config: *drafts
      kv-transfer-config:
        {kv_connector: MooncakeConnectorV1, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 4, input_tokens: 300, output_tokens: 8}
