version: 1
description: From examples/prefill-decode.sh
target: 0.26.0rc1
model: qwen3-0.6b
device: 910b3
scale: cut
proxy: prefill-first
frontend: real
instances:
  prefill:
    host: 192.0.2.10
    stage: prefill
    env: {PYTHONHASHSEED: null, ASCEND_RT_VISIBLE_DEVICES: '0', MOONCAKE_CONFIG_PATH: null, MMC_LOCAL_CONFIG_PATH: null, 
        HCCL_IF_IP: 192.0.2.10, VLLM_HOST_IP: 192.0.2.10}
    args:
      port: '8100'
      enforce-eager: true
      kv-transfer-config:
        kv_connector: MooncakeLayerwiseConnector
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config:
          prefill: {dp_size: 1, tp_size: 1}
          decode: {dp_size: 1, tp_size: 1}
  decode:
    host: 192.0.2.10
    stage: decode
    env: {PYTHONHASHSEED: null, ASCEND_RT_VISIBLE_DEVICES: '1', MOONCAKE_CONFIG_PATH: null, MMC_LOCAL_CONFIG_PATH: null, 
        HCCL_IF_IP: 192.0.2.10, VLLM_HOST_IP: 192.0.2.10}
    args:
      port: '8101'
      enforce-eager: true
      kv-transfer-config:
        kv_connector: MooncakeLayerwiseConnector
        kv_role: kv_consumer
        kv_port: 36100
        kv_connector_extra_config:
          prefill: {dp_size: 1, tp_size: 1}
          decode: {dp_size: 1, tp_size: 1}
workload:
  images: 0
  arrivals:
  - {at: 0.0, input_tokens: 612, output_tokens: 8, shared_prefix_tokens: 459}
  - {at: 5.0, input_tokens: 612, output_tokens: 2, shared_prefix_tokens: 459}
  - {at: 10.0, input_tokens: 612, output_tokens: 2, shared_prefix_tokens: 459}
  - {at: 15.0, input_tokens: 612, output_tokens: 2, shared_prefix_tokens: 459, turns: 2}
  - {at: 20.0, input_tokens: 612, output_tokens: 16, shared_prefix_tokens: 459}
  - {at: 20.0, input_tokens: 612, output_tokens: 16, shared_prefix_tokens: 459}
  - {at: 20.0, input_tokens: 612, output_tokens: 16, shared_prefix_tokens: 459}
  - {at: 20.0, input_tokens: 612, output_tokens: 16, shared_prefix_tokens: 459}
  - {at: 20.0, input_tokens: 612, output_tokens: 16, shared_prefix_tokens: 459}
  - {at: 20.0, input_tokens: 612, output_tokens: 16, shared_prefix_tokens: 459}
  - {at: 20.0, input_tokens: 612, output_tokens: 16, shared_prefix_tokens: 459}
  - {at: 20.0, input_tokens: 612, output_tokens: 16, shared_prefix_tokens: 459}
  - {at: 25.0, input_tokens: 40952, output_tokens: 8, shared_prefix_tokens: 459}
faults:
- {at: 20.0, kind: preempt, instance: decode}
