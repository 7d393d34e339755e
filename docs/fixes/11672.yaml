version: 1
description: Decode reads compressed KV from a pool, whose client starts lazily.
model: compressed-tiny
device: a3
runner: light
instances:
  prefill:
    env: &env {ASCEND_ENABLE_USE_FABRIC_MEM: "1"}
    args: &args
      max-num-seqs: 4
      enforce-eager: true
      enable-prefix-caching: false
      max-model-len: 20000
      max-num-batched-tokens: 20000
      num-gpu-blocks-override: 16000
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_producer
        kv_connector_extra_config: {lookup_rpc_port: "0"}
  decode:
    env: *env
    args:
      <<: *args
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_consumer
        kv_connector_extra_config: {lookup_rpc_port: "1", consumer_is_to_load: true}
workload:
  arrivals:
    - {at: 0, input_tokens: 16503, output_tokens: 2, shared_prefix_tokens: 16502}
    - {at: 10, input_tokens: 16503, output_tokens: 2, shared_prefix_tokens: 16502}
    - {at: 20, input_tokens: 16503, output_tokens: 2, shared_prefix_tokens: 16502}
