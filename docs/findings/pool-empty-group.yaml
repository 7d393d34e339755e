version: 1
description: A pool does not start on a pipeline stage that has no layer of one group of caches.
model: replayed-tiny
device: a3
instances:
  server:
    args:
      max-model-len: 2048
      max-num-seqs: 4
      num-gpu-blocks-override: 2048
      enforce-eager: true
      pipeline-parallel-size: 2
      kv-transfer-config: {kv_connector: AscendStoreConnector, kv_role: kv_both, kv_connector_extra_config: {backend: mooncake}}
workload: {requests: 1, input_tokens: 300, output_tokens: 4}
expect: {0.35.0rc1: [start]}
