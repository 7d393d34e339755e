version: 1
description: The DyntraLB scheduler starts a pull into blocks that the worker is still to zero.
model: hybrid-tiny
device: a3
instances:
  prefill:
    host: node0
    stage: prefill
    args:
      <<: &engine
        max-model-len: 2048
        max-num-seqs: 4
        num-gpu-blocks-override: 128
        enforce-eager: true
        enable-prefix-caching: false
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 2, tp_size: 1}}
  decode:
    host: node1
    stage: decode
    args:
      <<: *engine
      data-parallel-size: 2
      enable-expert-parallel: true
      additional-config: {scheduler_config: {dyntra_lb_config: {enabled: true, mode: static, start_step: 0}}}
      kv-transfer-config: {kv_connector: MooncakeConnectorV1, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 4, input_tokens: [450, 700], output_tokens: 8}
expect: {0.35.0rc1: [race]}
