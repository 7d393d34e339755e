version: 1
description: A layerwise pool accepts partial chunks at its start, and refuses them at its first save.
model: window-tiny
instances:
  server:
    args:
      max-model-len: 2048
      max-num-seqs: 4
      enforce-eager: true
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: {backend: mooncake, use_layerwise: true, discard_partial_chunks: false}
workload: {requests: 1, input_tokens: 300}
expect: {0.35.0rc1: [crash]}
