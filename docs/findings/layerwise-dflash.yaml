version: 1
description: Prefill waits for a layer of the DFlash drafter that is never saved, so decode never gets its KV.
instances:
  prefill:
    args:
      speculative-config: &drafts {method: dflash, model: draft-tiny, num_speculative_tokens: 3}
      enforce-eager: true
      kv-transfer-config:
        kv_connector: MooncakeLayerwiseConnector
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    args:
      speculative-config: *drafts
      enforce-eager: true
      kv-transfer-config: {kv_connector: MooncakeLayerwiseConnector, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 1}
expect: {0.35.0rc1: [hang]}
