version: 1
description: MooncakeLayerwiseConnector registers a recurrent model's one allocation several times.
model: hybrid-tiny
instances:
  prefill:
    args:
      <<: &small {max-model-len: 2048, max-num-seqs: 4, num-gpu-blocks-override: 128}
      kv-transfer-config:
        kv_connector: MooncakeLayerwiseConnector
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    args:
      <<: *small
      kv-transfer-config:
        {kv_connector: MooncakeLayerwiseConnector, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 1, input_tokens: 600, output_tokens: 4}
expect: {0.35.0rc1: [start]}
