version: 1
description: A load in the pool's shared format does not wait until its blocks have been zeroed.
model: hybrid-tiny
device: a3
instances:
  first: &server
    env: {VLLM_KV_CACHE_LAYOUT: HND}
    args:
      enable-prefix-caching: true
      max-model-len: 1536
      num-gpu-blocks-override: 128
      max-num-seqs: 4
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: {backend: memcache, store_tp_size: 2, cache_prefix: any}
  second: {<<: *server, host: node1}
workload: {requests: 2, input_tokens: 1291, output_tokens: 2, shared_prefix_tokens: 1289, concurrency: 1}
expect: {0.35.0rc1: [race]}
