version: 1
description: Once blocks that wait for decode fill prefill's cache, prefill never frees them.
target: 0.35.0rc1
instances:
  prefill:
    args:
      max-model-len: 768
      num-gpu-blocks-override: 8
      enforce-eager: true
      kv-transfer-config: {kv_connector: MooncakeConnectorV2, kv_role: kv_producer, kv_port: 36000}
  decode:
    host: node1
    args:
      enforce-eager: true
      kv-transfer-config: {kv_connector: MooncakeConnectorV2, kv_role: kv_consumer, kv_port: 36100}
workload: {requests: 2, input_tokens: 700, output_tokens: 2}
expect: {0.35.0rc1: [hang]}
