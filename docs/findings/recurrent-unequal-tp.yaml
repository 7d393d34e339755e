version: 1
description: Decode pulls a recurrent state from two ranks, as if it were the KV of attention.
target: 0.35.0rc1
model: qwen3.5-2b
scale: cut
instances:
  prefill:
    args:
      max-model-len: 2048
      max-num-seqs: 2
      enforce-eager: true
      enable-prefix-caching: false
      tensor-parallel-size: 2
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 2}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    args:
      max-model-len: 2048
      max-num-seqs: 2
      enforce-eager: true
      enable-prefix-caching: false
      kv-transfer-config:
        {kv_connector: MooncakeConnectorV1, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 1, input_tokens: 612, output_tokens: 2}
expect: {0.35.0rc1: [wrong-kv]}
