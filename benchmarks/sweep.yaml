# This file belongs to sweep.py. Each key is a regular expression for the names of settings.

# A declaration does not always suggest a valid value. The first entry that matches counts.
values:
  --(api-server-count|renderer-num-workers|max-cpu-loras|max-parallel-loading-workers|elastic-ep-max-dp-size): 2
  --max-(lora-cls-labels|inflight-kv-loads|num-inflight-kv-loads|async-kv-loads-per-step)|--spec-tokens: 2
  --max-(num-seqs|num-active-seqs|num-queued-reqs|cudagraph-capture-size): 2
  --max-expert-lora-rank: 8
  --max-(log-len|model-len|tokenize-tokens|num-(batched|scheduled|queued)-tokens)|--encoder-cache-size: 384
  --(cpu-)?distributed-timeout-seconds|--num-gpu-blocks-override|--(mamba-)?block-size: 256
  --(cp-kv-cache-interleave-size|prefix-match-unit|prefix-cache-retention-interval)|VLLM_PREFIX_CACHE_RETENTION_INTERVAL: 128
  --data-parallel-(start-)?rank: 0
  --(data-parallel-size-local|optimization-level|kv-offloading-size): 1
  --(data-parallel-rpc-port|grpc-port)|VLLM_PORT|VLLM_DP_MASTER_PORT: 12321
  --kv-cache-memory-bytes: 4294967296
  --(gpu-memory-utilization|video-pruning-rate): 0.5
  --(host|master-addr|data-parallel-address)|VLLM_(.*_IPS?|.*_HOST)|.*_HOSTNAME|MOONCAKE_PREFERRED_SEGMENT: 127.0.0.1
  --headless-client-handshake-address: tcp://127.0.0.1:12322
  --otlp-traces-endpoint|S3_ENDPOINT_URL|VLLM_(USAGE_STATS_SERVER|BUILD_URL): http://127.0.0.1:4317
  --tool-server: 127.0.0.1:8100
  --lora-modules: [sql=/srv/vllm/sql-adapter]
  --chat-template: /srv/vllm/template.jinja
  --(tool|reasoning)-parser-plugin: /srv/vllm/plugin.py
  --uds: /srv/vllm/api.sock
  --ssl-(keyfile|certfile|ca-certs): /srv/vllm/key.pem
  --ssl-ciphers: ECDHE-RSA-AES256-GCM-SHA384
  --(root-path|disable-access-log-for-endpoints): /health
  --allowed-(origins|methods|headers): '["GET"]'
  --allowed-media-domains: [example.com]
  --middleware: own_package.Middleware
  --(tokenizer|hf-config-path|download-dir|allowed-local-media-path|generation-config): /srv/vllm/model
  --(log-config-file|mm-encoder-fp8-scale(-save)?-path)|\..*(config|map|record|placement)_path: /srv/vllm/file.json
  VLLM_(LOGGING_CONFIG|MODEL_REDIRECT)_PATH: /srv/vllm/file.json
  --(code-|tokenizer-)?revision: main
  --tokenizer-mode: slow
  --(config-format): hf
  --model-impl: vllm
  --quantization: ascend
  --quantization-config: {ignore: [lm_head]}
  --default-chat-template-kwargs: {enable_thinking: false}
  --hf-overrides: {num_hidden_layers: 2, vocab_size: 1024, num_key_value_heads: 1}
  --pooler-config: {pooling_type: LAST}
  --override-generation-config: {temperature: 0.6}
  --(dtype|override-attention-dtype): float16
  --kv-cache-dtype: bfloat16
  --kv-cache-dtype-skip-layers|--numa-bind-(nodes|cpus)|--device-ids: ['0']
  --logits-processors: [own_package:Processor]
  --io-processor-plugin: own_plugin
  --load-format|VLLM_TEST_FORCE_LOAD_FORMAT: safetensors
  --model-loader-extra-config: {enable_multithread_load: true}
  --ignore-patterns: ['*.bin']
  --pt-load-map-location: npu
  --attention-backend: CUSTOM
  --mm-encoder-attn-backend: TORCH_SDPA
  --(mamba(-prefill)?|moe|linear|gdn-prefill|kda-decode)-backend: triton
  --reasoning-parser: qwen3
  --tool-call-parser: hermes
  --runner: generate
  --convert: none
  --distributed-executor-backend: mp
  --data-parallel-backend: ray
  --eplb-config: {window_size: 100}
  --worker-cls: vllm_ascend.worker.worker.NPUWorker
  --worker-extension-cls: own_package.Extension
  --scheduler-cls: vllm.v1.core.sched.async_scheduler.AsyncScheduler
  --(cpu-)?offload-params|--sleep-preserve-parameter-names|--lora-target-modules: [o_proj]
  --limit-mm-per-prompt: {image: 1}
  --media-io-kwargs: {video: {num_frames: 8}}
  --mm-processor-kwargs: {max_pixels: 100352}
  --default-mm-loras: {image: /srv/vllm/adapter}
  --show-hidden-metrics-for-version: '0.7'
  --cudagraph-capture-sizes: [1, 2, 4]
  --ir-op-priority: {rms_norm: [native]}
  --speculative-config: {method: ngram, num_speculative_tokens: 2, prompt_lookup_max: 3}
  --spec-(method|model): ngram
  --kv-transfer-config: {kv_connector: AscendStoreConnector, kv_role: kv_both}
  --kv-events-config: {enable_kv_cache_events: true, publisher: zmq, endpoint: 'tcp://*:5557'}
  --ec-transfer-config: {ec_connector: ECExampleConnector, ec_role: ec_both}
  --compilation-config: {cudagraph_mode: FULL_DECODE_ONLY}
  --attention-config: {flash_attn_version: 2}
  --reasoning-config: {reasoning_start_str: <think>, reasoning_end_str: </think>}
  --kernel-config: {enable_flashinfer_autotune: false}
  --additional-config: {enable_cpu_binding: false}
  --structured-outputs-config: {backend: xgrammar, reasoning_parser: qwen3}
  --profiler-config: {profiler: torch, torch_profiler_dir: /srv/vllm/profiles}
  --weight-transfer-config: {backend: nccl}
  --reasoning-effort-map: {minimal: low}
  --cohere-format: cmd3
  --model-class-overrides: {Qwen3ForCausalLM: 'vllm.model_executor.models.qwen3:Qwen3ForCausalLM'}
  --sleep-mode-backend: cumem
  --masked-token-ids: [5]
  --custom-histogram-buckets: {request_latency: [0.1, 1.0]}
  --mm-tensor-refs-config: {s3_allowed_uri_prefix: 's3://own/'}
  --watermark-config: {key: 1}
  --logging-config: {log_level: WARNING}
  --(fault-tolerance|diffusion|ec-events|ec-manager|engram|aux-output|watchdog)-config: {}
  --(response-role|fingerprint-value|api-key|served-model-name|hf-token|mm-shm-cache-buffer-name): own
  \.eplb_config\.(eplb_heat_collection_stage|load_collection_phase): decode
  \.eplb_config\.eplb_policy_type: 1
  \.weight_prefetch_config\.prefetch_ratio: {mlp: {gate_up: 0.5, down: 0.5}}
  \.enable_(balance_scheduling|flashcomm1|matmul_allreduce)|.*\.need_timing: true
  \.enable_flashcomm2_parallel_size: 1
  \.(enable_fused_mc2|weight_nz_mode): 2
  \.enable_(mlapo|transpose_kv_cache_by_block): false
  \.msmonitor_use_daemon: true
  \..*dyntra_lb_config\.mode: static
  --safetensors-load-strategy: eager
  \.layer_sharding: [o_proj]
  \.pa_shape_list: [1, 2]
  \.hamming_sparse: {enabled: true, sparse_json_location: /srv/vllm/file.json}
  \.dump_config: {task: statistics, dump_path: /srv/vllm/dump}
  \.runtime_config: {}
  \.shared_engram: {backend: a2, endpoints: ['127.0.0.1:12323']}
  \.force_eplb_peak_to_mean: 1.5
  \..*dyntra_lb_config\.end_step: 1000
  \.mega_moe_max_tokens: 32768
  VLLM_TARGET_DEVICE: empty
  VLLM_MAIN_CUDA_VERSION: '12.8'
  MAX_JOBS|NVCC_THREADS|VLLM_PP_LAYER_PARTITION: 2
  CMAKE_BUILD_TYPE: Debug
  .*(_ROOT|_HOME|_PATH|_DIR|_FOLDER|_COMPILER)|VLLM_(ASSETS|MEDIA|TILELANG)_CACHE|\.ascend_log_path: /srv/vllm/folder
  CUDA_VISIBLE_DEVICES|VLLM_(CPU_OMP_THREADS_BIND|RAY_BUNDLE_INDICES): 0
  VLLM_(GC_DEBUG|LOGGING_COLOR|ASCEND_ENABLE_BATCH_MEMCPY|CONFIDENTIAL_COMPUTE): 1
  VLLM_(LOGGING|REQUEST_BODY_LOG)_LEVEL: DEBUG
  VLLM_LOGGING_STREAM: ext://sys.stderr
  VLLM_WORKER_MULTIPROC_METHOD: fork
  VLLM_VIDEO_LOADER_BACKEND: opencv_dynamic
  VLLM_MEDIA_CONNECTOR: http
  VLLM_MM_HASHER_ALGORITHM: sha256
  VLLM_PLUGINS: ascend,ascend_kv_connector,ascend_model,ascend_model_loader
  VLLM_MARLIN_INPUT_DTYPE: int8
  VLLM_HUMMING_.*_CONFIG|VLLM_FLASHINFER_ALLREDUCE_FUSION_THRESHOLDS_MB: '{}'
  VLLM_MOE_ROUTING_SIMULATION_STRATEGY: uniform_random
  VLLM_NVFP4_GEMM_BACKEND: cutlass
  VLLM_GPT_OSS_SYSTEM_TOOL_MCP_LABELS: container
  VLLM_SYSTEM_START_DATE: '2026-01-01'
  VLLM_ROCM_MUSE_MOE_REDUCE_DTYPE: fp32
  VLLM_ROCM_MUSE_MOE_ONLINE_QUANT: fp8
  SOC_VERSION: ascend910b1
  VLLM_VERSION: '{vllm}'
  S3_.*_KEY(_ID)?|VLLM_(API_KEY|USAGE_SOURCE|.*_PREFIX|PATTERN_MATCH_DEBUG|.*_REPO_LIST|DISABLED_KERNELS): own
  VLLM_(.*_TO_COPY|.*_BUFFER_NAME|BUILD_(COMMIT|PIPELINE)|IMAGE_TAG|.*_SKIP_OPS|NIC_SELECTION_VARS): own
  VLLM_GPU_NIC_PCIE_MAPPING: 0000:01:00.0=0000:02:00.0

# Some settings are valid, or do something, only together with others. Every entry that matches counts.
needs:
  .*:  # This keeps each start short.
    args: {max-num-seqs: 4, max-model-len: 512, max-num-batched-tokens: 512, hf-overrides: {num_hidden_layers: 2}}
  --(.*-lora.*|lora-.*): {args: {enable-lora: true}}
  --spec-(method|model): {args: {spec-tokens: 2}}
  --spec-tokens: {args: {spec-method: ngram}}
  --enable-auto-tool-choice: {args: {tool-call-parser: hermes}}
  --(enable-expert-parallel|all2all-backend|expert-placement-strategy|.*eplb.*)|\..*(eplb|mc2|moe|expert).*|DYNAMIC_EPLB:
    {model: moe-tiny, args: {tensor-parallel-size: 2, enable-expert-parallel: true}}
  .*(flashcomm|FLASHCOMM|matmul_allreduce|MATMUL_ALLREDUCE|reduce_sample|quantized_all_reduce).*:
    {args: {tensor-parallel-size: 2}}

  --enable-log-outputs: {args: {enable-log-requests: true}}
  --enable-return-routed-experts: {model: moe-tiny}
  --return-sampling-mask: {args: {logprobs-mode: processed_logprobs}}
  --checkpoint-prepare-on-startup: {args: {enable-sleep-mode: true}}
  --(decode-context-parallel-size|dcp-comm-backend): {model: deepseek-tiny, args: {tensor-parallel-size: 2}}
  --(enable-batch-sharded-sampling|dbo-schedule): {args: {tensor-parallel-size: 2}}
  --prefix-cache-retention-interval|VLLM_PREFIX_CACHE_RETENTION_INTERVAL: {model: window-tiny}
  --offload-(backend|num-in-group|prefetch-step): {args: {offload-group-size: 2}}
  --default-mm-loras: {model: qwen3-vl-tiny}

  --per-request-spec-decode-metrics: {args: {spec-method: ngram, spec-tokens: 2}}
  --ec-transfer-config: {model: qwen3-vl-tiny}
  \.(enable_kv_nz|enable_mlapo): {model: deepseek-tiny}

  \.force_eplb_peak_to_mean: {args: {additional-config: {enable_force_eplb: true}}}
  \.mlapo_keep_prefill_weights: {model: deepseek-tiny}
  \.expert_offload_config\.(protected_positions|suffix_experts):
    {args: {additional-config: {expert_offload_config: {protected_positions: 1, suffix_experts: 1}}}}
  VLLM_DP_RANK(_LOCAL)?: {env: {ASCEND_RT_VISIBLE_DEVICES: '0,1'}}
  --numa-bind-(nodes|cpus): {args: {numa-bind: true}}
  --mamba-cache-mode: {model: hybrid-tiny, args: {hf-overrides: {num_hidden_layers: 4}, max-num-batched-tokens: 2048}}
  --dcp-comm-backend: {args: {decode-context-parallel-size: 2}}
  --mm-tensor-refs-config: {args: {tokens-only: true}}
  \.eplb_config\.dynamic_eplb: {env: {DYNAMIC_EPLB: 'true'}}
  \.profiling_chunk_config\.enabled: {args: {pipeline-parallel-size: 2}}

# Each verdict that is no pass has been traced to its cause. `says` is a part of its first line.
traced:
  # The target itself refuses these, for a reason that holds on a real server too: they need another kind of
  # deployment than one small server, or another platform.
  --nnodes|--data-parallel-(rank|hybrid-lb|(multi-port-)?external-lb)|--enable-(elastic-ep|fault-tolerance)|VLLM_DP_SIZE:
    {says: '^refused.*(data.parallel|eplb|load balancer|nnodes)'}
  --(mamba-ssu-algorithm|enable-mamba-cache-stochastic-rounding|enable-extensible-kv-cache|cpu-offload-gb):
    {says: '^refused.*(FlashInfer|CUDA|float16|not supported in. npu)'}
  --(monokernel|kda-decode-backend|use-replayssm|engram-config|ray-workers-use-nsight)|\.shared_engram:
    {says: '^refused.*(VllmConfig|architecture|Engram|Ray|shutdown-timeout)'}
  \.(finegrained_tp_config\..*|scheduler_config\..*|enable_kv_nz|layer_sharding|recompute_scheduler_enable):
    {says: '^refused.*([DP] node|decode.node|MOE models)'}
  \.(eplb_config|expert_offload_config|sparse_kv_offload_config|ascend_compilation_config)\..*:
    {says: '^refused.*(require|only support)'}
  \.rejection_sampler_config\.enable_block_verify: {says: '^refused.*no longer supported'}
  --(enable-eplb|max-(num|long)-partial-prefills): {says: '^refused.*(CUDA|not supported)'}
  VLLM_(GPU_NIC_PCIE_MAPPING|NIC_SELECTION_VARS): {says: '^fail.*must be set together'}
  VLLM_ELASTIC_EP_SCALE_UP_LAUNCH: {says: '^(refused|fail).*NotImplementedError'}
  --checkpoint-prepare-on-startup: {says: '^refused.*not validated on Ascend'}
  # These are faults of the target. See docs/findings.md.
  --ec-transfer-config: {says: '^fail.*KeyError'}  # The scenario ec-both shows this one.
  VLLM_LOG_BATCHSIZE_INTERVAL: {says: '^fail.*while a graph is captured'}
  \.SLO_limits_for_dynamic_batch: {says: '^fail.*hash_block_size'}
  --kv-offloading-size: {says: '^fail.*layer_kv_cache'}
  VLLM_USE_V2_MODEL_RUNNER: {says: '^fail.*kernel reads 1 of'}
  # These are gaps of ours. Each needs a library, a file or a part of the device that is not here.
  --(logits-processors|worker-extension-cls)|\.xlite_graph_config\.enabled: {says: '^unsupported.*the package'}
  --data-parallel-backend: {says: '^unsupported.*Ray'}
  --offload-.*: {says: '^unsupported.*between the device and the host'}
  --prefill-context-parallel-size: {says: '^unsupported.*model runner V1'}
  --(.*-lora.*|lora-.*): {says: '^unsupported.*before its parameters are updated'}
  VLLM_NVTX_SCOPES_FOR_PROFILING: {says: '^unsupported.*nvtx'}
  --return-sampling-mask: {says: '^unsupported.*greedy'}
  --enable-batch-sharded-sampling: {says: '^unsupported.*aten.mm'}
  VLLM_DISTRIBUTED_USE_SPLIT_GROUP: {says: '^unsupported.*CUDA'}
  --headless: {says: '^unsupported. no request'}
  \..*_path|\.hamming_sparse|VLLM_LORA_RESOLVER_CACHE_DIR: {says: '^unsupported.*/srv'}
  VLLM_(COMPUTE_NANS_IN_LOGITS|RAISE_ON_LOGIT_NANS): {says: '^unsupported.*_num_nans_kernel'}
