version: 1
description: The DyntraLB scheduler never schedules a request whose drafts would pass the end of the context.
model: moe-tiny
device: a3
instances:
  prefill:
    host: node0
    stage: prefill
    args:
      <<: &engine
        max-model-len: 512
        max-num-seqs: 4
        num-gpu-blocks-override: 128
        enforce-eager: true
        speculative-config: {method: ngram, num_speculative_tokens: 2, prompt_lookup_max: 3}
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
      additional-config: {scheduler_config: {dyntra_lb_config: {enabled: true}}}
      kv-transfer-config: {kv_connector: MooncakeConnectorV1, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 1, input_tokens: 511, output_tokens: 1}
expect: {0.35.0rc1: [hang]}
