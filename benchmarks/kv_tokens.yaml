# Public start-up logs of vllm-ascend: the flags, and the "KV cache size" that vLLM printed. See docs/check.md.
# Each log runs on the tested release that is nearest to its own.

- source: vllm-ascend's docs/source/quick_start.md, of May 2026
  scenario: {target: 0.23.0, model: qwen3-0.6b, device: a3}
  args: --max-num-batched-tokens 8192
  kv_tokens: 514688
- source: An issue of vllm-ascend on MooncakeConnectorStoreV1, of 15 December 2025
  scenario: {target: 0.11.0rc1, model: qwen3-8b, device: 910b4}
  args: --enforce-eager --no-enable-prefix-caching --max-model-len 10000 --block-size 128 --max-num-batched-tokens 4096
  kv_tokens: 72448
- source: "vllm-ascend #6250. The figure is its 23.29 requests of 32,768 tokens, as that vLLM counts hybrid caches by group"
  scenario: {target: 0.13.0, model: qwen3-next-80b-a3b}
  args: --tensor-parallel-size 4 --max-model-len 32768 --gpu-memory-utilization 0.8 --max-num-batched-tokens 4096
  kv_tokens: 763167
- source: vLLM-HUST/vllm-hust-benchmark @f4ce268d, on a fork of 0.21
  scenario: {target: 0.23.0, model: qwen2.5-14b, device: 910b2}
  args: --dtype float16 --gpu-memory-utilization 0.6 --max-model-len 32768
  kv_tokens: 41856
- source: &planner Logs of 0.30.0 on a 910B3, of November 2026, in the source of a public memory planner
  scenario: &dense {target: 0.30.0rc2, model: qwen3-8b}
  args: --gpu-memory-utilization 0.85 --max-model-len 32768 --max-num-batched-tokens 2048
  kv_tokens: 264192
- source: *planner
  scenario: *dense
  args: --tensor-parallel-size 2 --gpu-memory-utilization 0.85 --max-model-len 32768 --max-num-batched-tokens 2048
  kv_tokens: 633728
- source: *planner
  scenario: {target: 0.30.0rc2, model: qwen3-30b-a3b}
  args: >-
    --tensor-parallel-size 4 --enable-expert-parallel --gpu-memory-utilization 0.88 --max-model-len 32768
    --max-num-batched-tokens 2048
  kv_tokens: 1692032
