version: 1
description: Decode pulls the drafter's KV, and nothing says that prefill has written it.
target: 0.35.0rc1
model: qwen3.8-flash-next
scale: cut
instances:
  prefill:
    args:
      max-model-len: 2048
      max-num-seqs: 2
      enforce-eager: true
      tensor-parallel-size: 2
      engram-config: {cpu_offload: true}
      hf-overrides: &small {text_config: {num_experts: 16}}
      speculative-config: &drafts {method: mtp, num_speculative_tokens: 1}
      kv-transfer-config:
        kv_connector: MooncakeConnectorV2
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 2}, decode: {dp_size: 1, tp_size: 2}}
  decode:
    args:
      max-model-len: 2048
      max-num-seqs: 2
      enforce-eager: true
      tensor-parallel-size: 2
      engram-config: {cpu_offload: true}
      hf-overrides: *small
      speculative-config: *drafts
      kv-transfer-config:
        {kv_connector: MooncakeConnectorV2, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 2, input_tokens: 300, output_tokens: 2}
expect: {0.35.0rc1: []}
