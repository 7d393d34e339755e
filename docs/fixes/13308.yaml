version: 1
description: Compressed KV goes layer by layer into MemCache, which starts lazily.
model: compressed-tiny
device: a3
instances:
  server:
    env: {MMC_LOCAL_CONFIG_PATH: sdma.conf}
    args:
      max-num-seqs: 4
      tensor-parallel-size: 2
      enable-expert-parallel: true
      enforce-eager: true
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: {backend: memcache, use_layerwise: true}
      max-model-len: 20000
      max-num-batched-tokens: 20000
      num-gpu-blocks-override: 16000
workload: {requests: 1, input_tokens: 16500, output_tokens: 2}
runner: light
