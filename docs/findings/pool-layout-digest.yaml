version: 1
description: With PCP and DCP, the workers and the scheduler put different hashes of the model into a pool's keys.
model: deepseek-tiny
device: a3
instances:
  first: &server
    args:
      max-model-len: 2048
      max-num-seqs: 4
      num-gpu-blocks-override: 128
      enforce-eager: true
      prefill-context-parallel-size: 2
      decode-context-parallel-size: 2
      cp-kv-cache-interleave-size: 128
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: {backend: memcache, use_layerwise: true}
  second: {<<: *server, host: node1}
workload: {requests: 2, input_tokens: 600, output_tokens: 4, shared_prefix_tokens: 512, concurrency: 1}
expect: {0.35.0rc1: [no-reuse]}
