version: 1
description: How many prefill and decode instances does this load need? Run it with `ascendsim matrix`.
model: qwen3-8b
runner: light
instances:
  prefill:
    replicas: 2
    args:
      max-model-len: 8192
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes
          prefill: {dp_size: 1, tp_size: 1}
          decode: {dp_size: 1, tp_size: 1}
  decode:
    args:
      max-model-len: 8192
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_consumer
        kv_port: 36100
        kv_connector_extra_config: *sizes
workload: {requests: 40, rate: 4, input_tokens: 4000, output_tokens: 64, verify: 0.05}
slo: {ttft_ms: 1500, tpot_ms: 30, percentile: 90}
matrix:
  instances.prefill.replicas: [1, 2, 3]
  instances.decode.replicas: [1, 2]
