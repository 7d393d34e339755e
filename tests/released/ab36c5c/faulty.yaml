# `ascendsim matrix` of this wrote baseline.json. Each cell fails in another way.
target: 0.26.0rc1
runner: light
instances:
  prefill:
    args:
      kv-transfer-config: &prefill
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    args:
      port: 8100
      kv-transfer-config: {<<: *prefill, kv_role: kv_consumer, kv_port: 36100}
workload: {requests: 2, input_tokens: 300, output_tokens: 4}
matrix:
  instances.prefill.args:
    - {kv-transfer-config: *prefill}
    - {kv-transfer-config: *prefill, port: 8100}
    - {kv-transfer-config: *prefill, no-such-flag: 1}
    - {kv-transfer-config: *prefill, max-model-len: 100}
    - {kv-transfer-config: {<<: *prefill, kv_role: kv_both}}
    - {kv-transfer-config: {<<: *prefill, kv_port: 20050, kv_connector_extra_config: {<<: *sizes, prefil: 1}}}
  mocks.transfer: [null, "user_mocks:LossyTransfer"]
