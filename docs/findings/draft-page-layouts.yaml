version: 1
description: Only decode has a MultiConnector, so the two sides lay out the drafter's pages in different ways.
target: 0.35.0rc1
model: delta-sparse-tiny
device: 950dt
instances:
  prefill:
    args:
      <<: &shared
        max-model-len: 16384
        max-num-seqs: 2
        enforce-eager: true
        skip-mm-profiling: true
        speculative-config: {method: dspark, model: draft-tiny, num_speculative_tokens: 3}
      kv-transfer-config: {kv_connector: MooncakeConnectorV2, kv_role: kv_producer, kv_port: 36000}
  decode:
    args:
      <<: *shared
      kv-transfer-config:
        kv_connector: MultiConnector
        kv_role: kv_consumer
        kv_connector_extra_config:
          connectors: [{kv_connector: MooncakeConnectorV2, kv_role: kv_consumer, kv_port: 36100}]
workload: {requests: 1, input_tokens: 300, output_tokens: 2}
expect: {0.35.0rc1: [wrong-kv]}
