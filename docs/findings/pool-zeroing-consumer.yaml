version: 1
description: A consumer's load from the pool does not wait until its blocks have been zeroed.
target: 0.35.0rc1
model: compressed-tiny
device: a3
instances:
  first:
    args:
      <<: &engine
        tensor-parallel-size: 2
        max-model-len: 8448
        max-num-seqs: 4
        max-num-batched-tokens: 1024
        num-gpu-blocks-override: 4096
        block-size: 32
        enable-prefix-caching: true
        enforce-eager: true
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: {backend: mooncake, lookup_rpc_port: '1'}
  second:
    host: node1
    args:
      <<: *engine
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_consumer
        kv_connector_extra_config: {backend: mooncake, lookup_rpc_port: '2', enable_lookup: true}
workload: {requests: 2, input_tokens: 8203, output_tokens: 2, shared_prefix_tokens: 8201, concurrency: 1}
expect: {0.35.0rc1: [race]}
