version: 1
description: Prefill's cache is small, so the next request gets the blocks that are still being pushed.
model: deepseek-tiny
device: a3
instances:
  prefill:
    args: &args
      max-num-seqs: 4
      max-model-len: 1024
      num-gpu-blocks-override: 10
      enforce-eager: true
      kv-transfer-config: &config
        kv_connector: MooncakeLayerwiseConnector
        kv_role: kv_producer
        kv_port: 30000
        kv_connector_extra_config: {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    args:
      <<: *args
      num-gpu-blocks-override: 64
      kv-transfer-config: {<<: *config, kv_role: kv_consumer, kv_port: 30100}
workload: {requests: 4, input_tokens: 900, output_tokens: 4}
faults:
- {kind: transfer-delay, nth: 1, seconds: 0.5}
expect: {0.35.0rc1: [race, wrong-kv]}
