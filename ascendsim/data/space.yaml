# The values that `gate` and `fuzz` combine, beside those that the target declares. docs/search.md explains them.
# The first value of each kind is the usual one.
#
# `words` is a pattern by which a commit's title or a file's path speaks of the value. It only orders the cells.
# `needs` lists the values of other kinds that it works with, the usual one first. With `sides`, only those stages of a
# hand-off get it, or only that instance of a pool. `decode` has other flags for the decode side. A cell that
# fails is tried again with each value that `turns_off` a feature.

cache:
  dense: {model: qwen3-tiny}
  experts: {model: moe-tiny, words: moe|expert}
  latent: {model: deepseek-tiny, words: "mla|deepseek(?![-_ ]?v(3\\.?2|4))|latent"}
  sparse: {model: sparse-tiny, words: "sfa|indexer|sparse|dsa|v3\\.?2"}
  shared-index: {model: shared-index-tiny, words: "glm[-_ ]?5|index.?(cache|shar)|skip_topk"}
  compressed: {model: compressed-tiny, words: "dsa|compress|deepseek.?v4|dsv4"}
  recurrent: {model: hybrid-tiny, words: "gdn|mamba|hybrid|linear_att|conv1d|qwen3.?(5|next)|/fla/"}
  pooled: {model: pooled-tiny, words: "kpool|glm_?5"}
  delta: {model: delta-tiny, words: "kda|kimi|(\\b|_)situ(\\b|_)"}
  delta-sparse: {model: delta-sparse-tiny, words: "kimi.?k3\\.?1"}
  replayed: {model: replayed-tiny, words: "v4[._]?1|replay|engram"}
  blocks: {model: blocks-tiny, words: "minimax|msa|swigluoai"}
  indexed: {model: indexed-tiny, words: "qsa|qwen_?4|flash.next"}
  window: {model: window-tiny, words: sliding|swa}
  window-experts: {model: window-experts-tiny, words: "step.?3|multi.module|swiglustep"}
  wide-heads: {model: wide-heads-tiny, words: gemma}
  images: {model: qwen3-vl-tiny, workload: {images: 1}, words: "vision|\\bvit|_vl|\\bmm_|multimodal|mrope"}
  encoder:
    model: encoder-tiny
    args: {max-num-batched-tokens: 2048}
    needs: {connector: [none], drafts: [none], limits: [usual, context, crowd], sampling: [greedy], requests: [plain]}
    words: "pooling|embedding.model|rerank"

weights:
  plain: {}
  w8a8: {suffix: w8a8, args: &quantised {quantization: ascend}, words: quant|w8a8|mlapo}
  w4a8:
    suffix: w4a8
    args: *quantised
    needs: &experts
      cache: [experts, latent, sparse, shared-index, compressed, recurrent, pooled, delta, delta-sparse, replayed, blocks, indexed, window-experts, wide-heads]
    words: quant|w4a8
  w8a8c8: {suffix: w8a8c8, args: *quantised, words: \bc8}
  w8a8-mxfp: {suffix: w8a8-mxfp, args: *quantised, needs: &a5 {device: ["950"]}, words: mxfp}
  w4a8-mxfp: {suffix: w4a8-mxfp, args: *quantised, needs: {<<: [*experts, *a5]}, words: mxfp}
  w8a16: {suffix: w8a16, args: *quantised, words: w8a16}
  w4a16: {suffix: w4a16, args: *quantised, needs: *experts, words: w4a16|wna16}
  w4a4: {suffix: w4a4, args: *quantised, needs: {cache: [dense]}, words: w4a4|flatquant}
  w4a4-mxfp: {suffix: w4a4-mxfp, args: *quantised, needs: {<<: [*experts, *a5]}, words: w4a4}
  fp8:
    args: {hf-overrides: {quantization_config: {quant_method: fp8, activation_scheme: dynamic, weight_block_size: [128, 128]}}}
    needs: *a5
    words: (\b|_)fp8
  deepseek-fp8: {args: {quantization: deepseek_v4_fp8}, needs: {<<: *a5, cache: [replayed, compressed]}, words: "deepseek_v4_fp8|ds_(linear|w4a8)"}
  compressed-tensors:
    args:
      hf-overrides:
        quantization_config:
          quant_method: compressed-tensors
          format: int-quantized
          ignore: [lm_head, "re:.*mlp.gate$"]
          config_groups:
            group_0:
              targets: [Linear]
              weights: {num_bits: 8, type: int, strategy: channel, symmetric: true, dynamic: false}
              input_activations: {num_bits: 8, type: int, strategy: token, symmetric: true, dynamic: true}
    needs: {cache: [dense, experts]}
    words: compressed.?tensors|llm.?compressor
  w8a8c8-mxfp:
    suffix: w8a8c8-mxfp
    args: {<<: *quantised, kv-cache-dtype: mxfp8}
    needs: {<<: *a5, cache: [recurrent, dense, experts, indexed]}
    words: c8.mxfp|mxfp.c8

kv:
  usual: {}
  uncached: {args: {enable-prefix-caching: false}, turns_off: true, words: prefix.cach}
  events: {args: {kv-events-config: {enable_kv_cache_events: true, publisher: "null"}}, words: kv.event}
  int8:
    args: {kv-cache-dtype: int8, attention-config: {indexer_kv_dtype: int8}}
    needs: {cache: [sparse, shared-index, pooled, delta-sparse], weights: [w8a8, w4a8, w8a8c8], device: [a3, a2]}
    words: \bc8|_c8
  sparse-c8:
    args: {additional-config: {enable_sparse_sfa_c8: true, enable_sparse_li_c8: true}}
    needs: {cache: [sparse, shared-index], weights: [w8a8, w4a8, w8a8c8, w8a8-mxfp]}
    words: \bc8|_c8
  fp8:
    args: {kv-cache-dtype: fp8, attention-config: {indexer_kv_dtype: fp8}}
    needs: {<<: *a5, cache: [sparse, shared-index, latent, compressed, pooled, delta, delta-sparse, replayed, blocks]}
    words: fp8
  small-units: {args: {enable-prefix-caching: true, prefix-match-unit: 64}, needs: {cache: [recurrent, delta, indexed, pooled]}, words: partial|match.unit}
  aligned-states: {args: {enable-prefix-caching: true, mamba-cache-mode: align}, needs: {cache: [recurrent, delta, indexed]}, words: mamba}
  replayed-states:
    args: {use-replayssm: true}
    needs: {cache: [recurrent, delta, delta-sparse, indexed], drafts: [mtp, mtp-1, dspark-model, dflash]}
    words: replayssm|recoverssm

transfer:
  usual: {}
  batches: {extra: {pull_transfer_mode: batch}, needs: {connector: [mode=pull]}}
  shared-buffers:
    extra: {layerwise_num_shared_buffers: 2, layerwise_prefetch_layers: 2}
    sides: [subject]
    needs: {connector: ["kv_producer/backend=memcache,mode=layerwise", "kv_producer/backend=mooncake,mode=layerwise"]}
    words: buffer.reuse|shared.buffer
  layerwise-pool: &beside-a-pool
    beside: {kv_connector: AscendStoreConnector, kv_connector_extra_config: &layerwise {backend: memcache, use_layerwise: true}}
    args: {enforce-eager: true}
    sides: [prefill]
    needs: {connector: [MooncakeLayerwiseConnector/kv_consumer, "MooncakeConnectorV2/kv_consumer/mode=push"]}
    words: multi.?connector
  layerwise-buffers:
    <<: *beside-a-pool
    beside: {kv_connector: AscendStoreConnector, kv_connector_extra_config: {<<: *layerwise, layerwise_num_shared_buffers: 2}}
    words: multi.?connector|(buffer|layer).reuse|slot.release
  shared-format:
    extra: {store_tp_size: 2, cache_prefix: ascendsim}
    env: {VLLM_KV_CACHE_LAYOUT: HND}
    needs: {connector: ["backend=memcache,mode=sync", "backend=memcache,mode=layerwise"]}
    words: shared.(pool|transfer|layout)|store_tp
  split-heads:
    extra: {decode_tp_size: 2}
    needs: {connector: ["kv_both/backend=mooncake,mode=sync", "kv_both/backend=mooncake,mode=async"], cache: [dense, experts], parallel: [one]}
    words: tp.mismatch|strided
  encoder-pool:
    args:
      max-num-batched-tokens: 2048
      ec-transfer-config:
        ec_connector: ECMemcacheConnector
        ec_connector_module_path: vllm_ascend.distributed.ec_transfer.ec_memcache_connector
        ec_role: ec_both
        ec_connector_extra_config: {recv_buffer_tokens: 2048}
    needs: {cache: [images], connector: [none], limits: [usual, crowd]}
    words: ec_?memcache|encoder.cache
  decoded-blocks: {extra: {save_decode_cache: true}, needs: {connector: [AscendStoreConnector]}, words: save.decode}
  fabric: {env: {ASCEND_ENABLE_USE_FABRIC_MEM: "1"}, needs: {connector: [pool, handoff], device: [a3]}, words: fabric}
  recompute-failed: {args: {kv-transfer-config: {kv_load_failure_policy: recompute}}, needs: {connector: [pool, handoff]}, words: load.fail|invalid.block}

parallel:
  one: {}
  tp: {args: {tensor-parallel-size: 2}, sides: [prefill], words: "tensor_parallel|tp_(size|rank|group)|linear"}
  tp-both: {args: {tensor-parallel-size: 2}, needs: &pair {connector: [handoff]}}
  tp-decode: {args: {tensor-parallel-size: 2}, sides: [decode], needs: *pair}
  tp-halved: {args: {tensor-parallel-size: 4}, decode: {tensor-parallel-size: 2}, needs: *pair, words: "(unequal|asymmetric|mismatch\\w*).tp|reformat"}
  pp: {args: {pipeline-parallel-size: 2}, sides: [prefill], words: "pipeline|(\\b|_)pp(\\b|_)"}
  dp:
    args: &dp {data-parallel-size: 2, enable-expert-parallel: true}
    needs: *experts
    words: "data_parallel|(\\b|_)dp(\\b|_)|moe_comm"
  dp-tp: {args: {<<: *dp, tensor-parallel-size: 2}, needs: {<<: *experts, connector: [none]}, words: shared_expert_dp}
  fine-grained:
    args:
      <<: *dp
      additional-config:
        recompute_scheduler_enable: true
        finegrained_tp_config: {lmhead_tensor_parallel_size: 2, embedding_tensor_parallel_size: 2, oproj_tensor_parallel_size: 2}
    sides: [decode]
    needs: {connector: [kv_consumer/scheduling], cache: [latent, sparse, compressed, replayed]}
    words: fine.?grained|lmhead_tp|oproj_tp|embedding_tp
  shared-head:
    args: {<<: *dp, additional-config: {finegrained_tp_config: {lmhead_tensor_parallel_size: 2}}}
    needs: {<<: *experts, connector: [none]}
    words: lm.?head.tp|vocab_parallel
  ep:
    args: &ep {tensor-parallel-size: 2, enable-expert-parallel: true}
    needs: *experts
    words: "expert_parallel|mc2|alltoall|dispatch|fused_moe"
  kvpp: {args: {tensor-parallel-size: 2, additional-config: {enable_kvpp: true}}, sides: [prefill], needs: {cache: [latent, sparse], graphs: [piecewise, eager]}, words: kvpp}
  flashcomm:
    args: {<<: *ep, additional-config: {enable_flashcomm1: true}}
    needs: *experts
    words: "flash_?comm|sequence_parallel|enable_sp"
  dsa-cp:
    args: {<<: *ep, additional-config: {enable_flashcomm1: true, enable_dsa_cp: true}}
    needs: {cache: [sparse, shared-index, compressed, replayed]}
    words: "dsa.?cp|sfa_cp|context_parallel"
  dcp:
    args: &dcp {tensor-parallel-size: 2, decode-context-parallel-size: 2, cp-kv-cache-interleave-size: 128}
    needs: &one-head {cache: [latent, sparse, shared-index, compressed, pooled, delta, delta-sparse]}
    words: dcp|context_parallel
  dcp-prefill: {args: *dcp, decode: {decode-context-parallel-size: 1}, needs: {<<: [*one-head, *pair]}, words: dcp}
  dcp-decode: {args: *dcp, sides: [decode], needs: {<<: [*one-head, *pair]}, words: dcp}
  dcp-heads: {args: {<<: *dcp, tensor-parallel-size: 4}, needs: {cache: [recurrent], connector: [none]}, words: dcp|attention_cp}
  pcp:
    args: &pcp {prefill-context-parallel-size: 2, cp-kv-cache-interleave-size: 128}
    sides: [prefill]
    words: pcp|context_parallel
  pcp-ep: {args: {<<: *pcp, enable-expert-parallel: true}, sides: [prefill], needs: *experts, words: pcp}
  pcp-dcp: {args: {<<: *pcp, decode-context-parallel-size: 2, enable-expert-parallel: true}, sides: [prefill], needs: *one-head, words: pcp}

moe:
  usual: {}
  eplb:
    args:
      additional-config:
        eplb_config: {dynamic_eplb: true, expert_heat_collection_interval: 4, algorithm_execution_interval: 2, num_redundant_experts: 2}
    env: {DYNAMIC_EPLB: "true"}
    needs: &spread {parallel: [ep, dp, dp-tp, flashcomm, dsa-cp, pcp-ep]}
    words: eplb|log2phy
  eplb-v2:
    args: {enable-eplb: true, eplb-config: {window_size: 4, step_interval: 4, num_redundant_experts: 2}}
    needs: {<<: *spread, connector: [none, pool]}
    words: eplb
  eplb-sync:
    args: {enable-eplb: true, eplb-config: {window_size: 4, step_interval: 4, num_redundant_experts: 2, use_async: false}}
    needs: {<<: *spread, connector: [none]}
    words: eplb
  shared-stream:
    args: {additional-config: {multistream_overlap_shared_expert: true}}
    needs: &shared {<<: *spread, cache: [latent, sparse, shared-index, compressed, recurrent, pooled, delta, replayed, blocks]}
    words: shared.expert
  shared-dp: {args: {additional-config: {enable_shared_expert_dp: true}}, needs: *shared, words: shared.expert}
  offloaded:
    args: {additional-config: {expert_offload_config: {enabled: true, num_device_experts: 12}}}
    needs: {weights: [w4a8-mxfp], parallel: [one], graphs: [eager]}
    words: expert.offload
  fused: {args: {additional-config: {enable_fused_mc2: 1}}, needs: *spread, words: fused.mc2|mega.?moe|dispatch_ffn}

scheduler:
  usual: {}
  sync: {args: {async-scheduling: false}, turns_off: true, words: "async_sched|scheduler"}
  priority: {args: {scheduling-policy: priority}, workload: {sampling: {priority: [2, 1, 0]}}, words: "priority|preempt"}
  balance: {args: {additional-config: {enable_balance_scheduling: true}}, needs: {parallel: [dp, dp-tp], connector: [none, pool]}, words: balance_sched|balancesched}
  short-first: {args: {additional-config: {scheduler_config: {short_request_first_config: {enabled: true}}}}, sides: [prefill], words: short_request}
  batch-jobs: {args: {additional-config: {scheduler_config: {batch_job_sched_config: {enabled: true}}}}, words: batch_job}
  dyntra:
    args: {additional-config: {scheduler_config: {dyntra_lb_config: {enabled: true, mode: static, start_step: 0, bubble_threshold: 0.1}}}}
    sides: [decode]
    needs: {parallel: [dp], connector: [handoff]}
    words: dyntra
  profiled-chunks:
    args: {additional-config: {scheduler_config: {profiling_chunk_config: {enabled: true}}}}
    sides: [prefill]
    needs: {parallel: [pp]}
    words: profiling.chunk
  append: {args: {additional-config: {scheduler_config: {decoder_append_prefill_enable: true}}}, sides: [decode], needs: *pair, words: append.prefill}
  recompute: {args: {additional-config: {recompute_scheduler_enable: true}}, sides: [decode], needs: *pair, words: recompute}
  recompute-both: {args: {additional-config: {recompute_scheduler_enable: true}}, needs: *pair, words: recompute}

limits:
  usual: {}
  chunks: {args: {max-num-batched-tokens: 200}, words: chunk}
  context:  # Most requests end at the last position.
    args: {max-model-len: 512}
    workload:
      arrivals:
        - {at: 0, input_tokens: 500, output_tokens: 12, shared_prefix_tokens: 384}
        - {at: 5, input_tokens: 511, output_tokens: 1, shared_prefix_tokens: 384}
        - {at: 5, input_tokens: 505, output_tokens: 7}
        - {at: 5, input_tokens: 128, output_tokens: 12}
    words: max.model.len|overflow|out.of.(range|bound)
  long:  # A prefill of thousands of tokens takes one step, which some kernels and collectives share out.
    args: {max-model-len: 6144, max-num-batched-tokens: 6144, num-gpu-blocks-override: 5000}
    workload:
      arrivals:
        - {at: 0, input_tokens: 4200, output_tokens: 6, shared_prefix_tokens: 4096}
        - {at: 5, input_tokens: 4400, output_tokens: 6, shared_prefix_tokens: 4096}
        - {at: 5, input_tokens: 2100, output_tokens: 12}
    words: long.(seq|context|prompt)|row.shard
  crowd:  # More short requests arrive than a batch can take. Their lengths lie around the end of a block.
    args: {max-num-seqs: 7}
    workload:
      arrivals:
        - {at: 0, input_tokens: 1, output_tokens: 9}
        - {at: 0, input_tokens: 2, output_tokens: 3}
        - {at: 0, input_tokens: 4, output_tokens: 1}
        - {at: 0, input_tokens: 125, output_tokens: 12}
        - {at: 0, input_tokens: 127, output_tokens: 5}
        - {at: 0, input_tokens: 128, output_tokens: 7, shared_prefix_tokens: 128}
        - {at: 0, input_tokens: 129, output_tokens: 2, shared_prefix_tokens: 128}
        - {at: 0, input_tokens: 256, output_tokens: 6, shared_prefix_tokens: 128}
        - {at: 5, input_tokens: 128, output_tokens: 4, shared_prefix_tokens: 128}
    words: padd|max.num.(seqs|reqs)

drafts:
  none: {}
  mtp:
    args: {speculative-config: {method: mtp, num_speculative_tokens: 3}}
    needs: &with-mtp {cache: [latent, sparse, shared-index, compressed, recurrent, pooled, indexed, delta-sparse, window-experts]}
    words: mtp|spec_|speculat|draft|proposer
  mtp-1: {args: {speculative-config: {method: mtp, num_speculative_tokens: 1, enforce_eager: true}}, needs: *with-mtp, words: mtp}
  eagle3:
    args: {speculative-config: {method: eagle3, model: draft-tiny, num_speculative_tokens: 2}}
    needs: {cache: [dense, experts, latent, images, blocks]}
    words: eagle|spec_|speculat|draft|proposer
  dspark:
    args: {speculative-config: {method: dspark, num_speculative_tokens: 5}}
    needs: {cache: [compressed, replayed]}
    words: dspark|spec_|speculat|draft|proposer
  dspark-model:
    args: {speculative-config: {method: dspark, model: draft-tiny, num_speculative_tokens: 3}}
    needs: {cache: [dense, experts, recurrent, delta, shared-index]}
    words: dspark
  dflash:
    args: {speculative-config: {method: dflash, model: draft-tiny, num_speculative_tokens: 3}}
    needs: {cache: [dense, experts, recurrent]}
    words: dflash
  ngram: {args: {speculative-config: {method: ngram, num_speculative_tokens: 2, prompt_lookup_max: 3}}, words: ngram|rejection}

graphs:
  usual: {}
  eager: {args: {enforce-eager: true}, turns_off: true, words: eager}
  full-decode: {args: {compilation-config: {cudagraph_mode: FULL_DECODE_ONLY}}, words: graph|captur|padd}
  piecewise: {args: {compilation-config: {cudagraph_mode: PIECEWISE}}, words: piecewise|compil}
  breakable: {args: {compilation-config: {cudagraph_mode: PIECEWISE}}, env: {VLLM_USE_BREAKABLE_CUDAGRAPH: "1"}, words: breakable|eager.break}
  full: {args: {compilation-config: {cudagraph_mode: FULL, cudagraph_capture_sizes: [3, 600]}}, words: graph|captur|dummy}
  encoder: {args: {compilation-config: {cudagraph_mm_encoder: true}}, needs: {cache: [images]}, words: "\\bvit|encoder"}

runner:
  usual: {}
  v1: {env: {VLLM_USE_V2_MODEL_RUNNER: "0"}, words: model_runner_v1}
  v2: {env: {VLLM_USE_V2_MODEL_RUNNER: "1"}, words: "/v2/|_v2|mrv2|\\bv2\\b"}

device:
  a3: {device: a3}
  a2: {device: 910b3, words: "\\ba2\\b|910b"}
  "950": {device: 950dt, words: "\\ba5|950|mxfp|fp8"}
  310p:
    device: 310p3
    args: {dtype: float16}
    needs: {cache: [dense, experts, recurrent, images], connector: [none], parallel: [one, tp], drafts: [none, ngram], graphs: [full-decode, eager]}
    words: 310p

sampling:
  greedy: {}
  random: {workload: {sampling: {temperature: 0.8, top_p: 0.9, top_k: 20, logprobs: 2}}, words: "sampl(er|ing)|logprob|top_?[kp]_"}
  penalties:
    workload: {sampling: {temperature: 0.8, seed: 1, min_p: 0.1, presence_penalty: 0.5, frequency_penalty: 0.5, repetition_penalty: 1.1}}
    words: penalt|min_p|logits.proc
  prompt-logprobs: {workload: {sampling: {prompt_logprobs: 1}}, needs: {connector: [none]}, words: logprob}
  sharded: {args: {enable-batch-sharded-sampling: true}, needs: {parallel: [tp, ep], cache: [dense, recurrent, blocks, replayed]}, words: batch.shard}

requests:
  plain: {}
  adapters: {args: {enable-lora: true, max-loras: 2}, workload: {adapters: [null, a, b]}, needs: {cache: [dense, experts]}, words: lora}
  turns: {workload: {turns: 2}, args: {max-model-len: 4096}, needs: &text {cache: [dense, experts, latent, sparse, compressed, recurrent, window, delta, replayed], limits: [usual]}, words: prefix.cach}
  chat: {frontend: real, workload: {prompt: chat}, needs: {sampling: [greedy], limits: [usual, chunks]}, words: proxy|api.server|chat}
  full-cache: {workload: {fill_cache: true}, needs: *text, words: preempt|evict}
  sleep:
    args: {enable-sleep-mode: true, additional-config: &plain-layout {weight_nz_mode: 0}}
    faults: [{kind: sleep, instance: server, at: 2, level: 2}]
    needs: &alone {connector: [none], hosts: [apart]}
    words: sleep|wake.up
  reload: {args: {additional-config: *plain-layout}, faults: [{kind: reload, instance: server, at: 2}], needs: *alone, words: reload|weight.update}

# `scenarios.py` places the instances, and the ranks of one instance.
hosts:
  apart: {}
  shared: {needs: {connector: [handoff, pool]}, words: "(\\b|_)port"}
  split: {needs: {connector: [none], parallel: [tp, pp, dp, ep]}, words: multi.?node|nnodes|headless}
