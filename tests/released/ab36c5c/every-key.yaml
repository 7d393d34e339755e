# With drawn.yaml and traced.yaml, this uses every key of scenario format 1.
version: 1
description: Every key of the format.
folder: .
target: 0.26.0rc1
model: qwen3-tiny
device: device.yaml
runner: light
seed: 7
proxy: prefill-first
draft_acceptance: 0.5
instances:
  prefill:
    host: node0
    container: one
    stage: prefill
    configure_only: false
    env: {PYTHONHASHSEED: "0", VLLM_LOGGING_LEVEL: null}
    args:
      max-num-seqs: 4
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    host: node1
    args:
      kv-transfer-config:
        {kv_connector: MooncakeConnectorV1, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
  spare:
    host: node2
    configure_only: true
    args: --max-model-len 2048 --no-enable-prefix-caching
workload:
  requests: 3
  concurrency: 2
  verify: 1
  arrivals:
    - {at: 0, input_tokens: 300, output_tokens: 8, shared_prefix_tokens: 256, prefix: 1, via: [prefill, decode]}
    - {at: 1, input_tokens: 400, output_tokens: 8}
    - {at: 2, input_tokens: 500, output_tokens: 8}
faults:
  - {kind: abort, request: 2, during: decode, after: 0.001}
  - {kind: transfer-error, nth: 90}
  - {kind: transfer-delay, nth: 1, seconds: 0.01}
  - {kind: transfer-partial, nth: 91, share: 0.25}
  - {kind: store-error, nth: 1}
  - {kind: store-write-error, nth: 1}
  - {kind: store-evict, nth: 2}
  - {kind: store-delay, nth: 3, seconds: 0.5}
  - {kind: store-full, at: 5, seconds: 1}
  - {kind: connection-reset, nth: 92}
  - {kind: thread-switches, chance: 0.05}
  - {kind: slow-worker, instance: decode, worker: 0, at: 0.5, seconds: 1, factor: 3}
  - {kind: partition, instance: decode, at: 6, seconds: 1}
  - {kind: kill, instance: prefill, at: 8, restart_after: 2}
matrix:
  seed: [7, 8]
recipes:
  MyConnector: {medium: pool, aliases: [Mine]}
budget: {h2d_copies: 10, d2h_copies: 2, syncs: 2, device_ops: 500, host_ops: 200}
mocks:
  runner: user_mocks:Runner
  transport: user_mocks:Transport
  transfer: user_mocks:Transfer
  store: user_mocks:Store
  device: user_mocks:Device
  clock: user_mocks:Clock
expect:
  0.12.0rc1:
    [start, crash, hang, request-error, leak, wrong-kv, no-reuse, address, budget, behaviour, unused-socket, unread-key,
     reserved-port]
  default: []
