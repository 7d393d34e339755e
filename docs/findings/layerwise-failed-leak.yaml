version: 1
description: After a failed write, decode fails the request, but never frees its blocks.
model: deepseek-tiny
instances:
  prefill:
    args:
      enforce-eager: true
      kv-transfer-config:
        kv_connector: MooncakeLayerwiseConnector
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    args:
      enforce-eager: true
      kv-transfer-config: {kv_connector: MooncakeLayerwiseConnector, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 2, concurrency: 1}
faults:
- {kind: transfer-error, nth: 1}
expect: {0.35.0rc1: [leak]}
