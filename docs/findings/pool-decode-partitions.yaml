version: 1
description: Decode saves a recurrent model's KV for a prefill with two pipeline stages, and one key gets no layers.
target: 0.35.0rc1
model: hybrid-tiny
runner: light
instances:
  decode:
    args:
      max-model-len: 8192
      enable-prefix-caching: true
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_consumer
        kv_connector_extra_config: {backend: memcache, lookup_rpc_port: "0", save_decode_cache: true, prefill_pp_size: 2}
workload: {requests: 1, input_tokens: 4200, output_tokens: 4}
expect: {0.35.0rc1: [no-reuse]}
