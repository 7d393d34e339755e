# Published runs that the presets and device profiles can express. docs/timing.md has the result and the sources.
# `input` and `output` are tokens per request: a [min, max] stands for a data set of which only the mean is known.
# Where a source names no device, it is 910b3. A closed loop is cut to a few waves of its concurrency.
# A run that names no graph mode had its build's default, which was PIECEWISE until June 2026.
hust-random: &hust
  {source: hust, model: qwen2.5-14b, device: 910b2, args: {dtype: float16, gpu-memory-utilization: 0.6},
   requests: 200, input: 1024, output: 256, rate: 1, measured: {mean_tpot_ms: 37.31, mean_ttft_ms: 231.7}}
hust-random-other-build: {<<: *hust, measured: {mean_tpot_ms: 45.34, mean_ttft_ms: 241.7}}
hust-sharegpt: {<<: *hust, input: [4, 432], output: [4, 442], measured: {mean_tpot_ms: 31.95, mean_ttft_ms: 128.0}}

gpustack-sharegpt: &gpustack
  {source: gpustack, model: qwen3-8b, args: {enforce-eager: true, async-scheduling: false},
   requests: 1000, input: [4, 431], output: [4, 399], measured: {mean_tpot_ms: 125.09, output_throughput: 1512.2}}
gpustack-32000: {<<: *gpustack, requests: 100, input: 32000, output: 100, measured: {mean_tpot_ms: 344.18, output_throughput: 9.01}}
gpustack-4000: {<<: *gpustack, requests: 500, input: 4000, output: 200, measured: {mean_tpot_ms: 99.26, output_throughput: 365.4}}
gpustack-2000: {<<: *gpustack, requests: 500, input: 2000, output: 100, measured: {mean_tpot_ms: 140.39, output_throughput: 457.5}}
gpustack-128: {<<: *gpustack, requests: 1000, input: 128, output: 4, measured: {mean_tpot_ms: 125.55, output_throughput: 177.1}}
gpustack-four: {<<: *gpustack, requests: 16, concurrency: 4, input: [4, 461], output: [4, 437], measured: {mean_tpot_ms: 47.28, mean_ttft_ms: 145.9}}

pr-4526:
  {source: pr-4526, model: qwen3-32b, args: {<<: &full {compilation-config: {cudagraph_mode: FULL_DECODE_ONLY}}, tensor-parallel-size: 8},
   requests: 1, input: 512, output: 512, measured: {mean_tpot_ms: 16.75, mean_ttft_ms: 181.4}}
pr-7829-before: &binding
  {source: pr-7829, model: qwen3-8b, args: {<<: *full, tensor-parallel-size: 8},
   requests: 2, concurrency: 1, input: 64, output: 128, measured: {mean_tpot_ms: 10.27, mean_ttft_ms: 72.73}}
pr-7829-after: {<<: *binding, measured: {mean_tpot_ms: 9.9, mean_ttft_ms: 71.74}}
pr-11266:
  {source: pr-11266, model: qwen3-32b, args: {<<: *full, tensor-parallel-size: 4, data-parallel-size: 2},
   requests: 16, input: 16384, output: 2048, measured: {mean_tpot_ms: 34.05, output_throughput: 418.8}}
pr-2783:
  {source: pr-2783, model: qwen3-32b, args: {tensor-parallel-size: 4, enforce-eager: true, async-scheduling: false, gpu-memory-utilization: 0.99},
   requests: 48, input: 2048, output: 2048, measured: {mean_tpot_ms: 44.2}}
pr-13946:
  {source: pr-13946, model: qwen3-30b-a3b, args: {tensor-parallel-size: 2, data-parallel-size: 2, enable-expert-parallel: true, max-num-seqs: 32},
   requests: 50, concurrency: 32, input: 4096, output: 2048, measured: {mean_tpot_ms: 24.96, output_throughput: 1006.8}}

humaneval-1: &suffix
  {source: suffix, model: qwen3-32b, args: {<<: &piecewise {compilation-config: {cudagraph_mode: PIECEWISE}}, tensor-parallel-size: 4, max-num-batched-tokens: 40960},
   requests: 1, input: 150, output: 2700, measured: {mean_tpot_ms: 55.1}}
humaneval-15: {<<: *suffix, requests: 15, measured: {mean_tpot_ms: 61.6}}
humaneval-26: {<<: *suffix, requests: 26, measured: {mean_tpot_ms: 64.7}}
arc-1: &arc {<<: *suffix, input: 76, output: 960, measured: {mean_tpot_ms: 52.8}}
arc-8: {<<: *arc, requests: 8, measured: {mean_tpot_ms: 59.1}}
arc-15: {<<: *arc, requests: 15, measured: {mean_tpot_ms: 59.8}}
gsm8k-1: &gsm8k {<<: *suffix, input: 67, output: 1570, measured: {mean_tpot_ms: 55.5}}
gsm8k-17: {<<: *gsm8k, requests: 17, measured: {mean_tpot_ms: 61.5}}
gsm8k-26: {<<: *gsm8k, requests: 26, measured: {mean_tpot_ms: 63.9}}

ci-int8-a2: &ci
  {source: ci, model: qwen3-32b, args: {<<: *full, tensor-parallel-size: 4, quantization: ascend, max-num-batched-tokens: 40960},
   requests: 72, input: 3500, output: 1500, measured: {output_throughput: 1065.2}}
ci-int8-a3: {<<: *ci, device: a3, requests: 76, measured: {output_throughput: 1249.0}}
ci-qwq:
  {source: ci, model: qwq-32b, device: a3, args: {<<: *full, tensor-parallel-size: 4, max-num-batched-tokens: 40960},
   requests: 60, input: 3500, output: 1500, measured: {output_throughput: 724.6}}
colocated:
  {source: colocated, model: qwen2.5-72b, args: {tensor-parallel-size: 4, max-num-batched-tokens: 4096},
   requests: 100, concurrency: 25, input: 1024, output: 10, measured: {mean_ttft_ms: 2322}}
issue-13557:
  {source: issue-13557, model: qwen2.5-0.5b, args: {enforce-eager: true, max-num-seqs: 64, max-num-batched-tokens: 8192},
   requests: 200, concurrency: 50, input: 512, output: 256, measured: {output_throughput: 2597.7}}
issue-1605:
  {source: issue-1605, model: qwen3-30b-a3b, args: {<<: *piecewise, tensor-parallel-size: 4},
   requests: 20, rate: 1, input: 128, output: 128, measured: {mean_tpot_ms: 23.89, mean_ttft_ms: 587.3}}
