version: 1
description: With PCP, prefill keeps a latent cache in two tensors, and decode expects one.
model: deepseek-tiny
device: a3
instances:
  prefill:
    args:
      <<: &small {max-model-len: 2048, max-num-seqs: 4, num-gpu-blocks-override: 128}
      prefill-context-parallel-size: 2
      kv-transfer-config:
        kv_connector: MooncakeConnectorV2
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    args:
      <<: *small
      kv-transfer-config:
        {kv_connector: MooncakeConnectorV2, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 1, input_tokens: 600, output_tokens: 4}
expect: {0.35.0rc1: [request-error]}
