# The values that `gate` and `fuzz` combine, beside those that the target declares. docs/search.md explains them.
# The first value of each kind is the usual one.
#
# `words` is a pattern by which a commit's title or a file's path speaks of the value. It only orders the cells.
# `needs` lists the values of other kinds that it works with, the usual one first. With `sides`, only those instances of
# a hand-off get it.

cache:
  dense: {model: qwen3-tiny}
  experts: {model: moe-tiny, words: moe|expert}
  experts-w8a8: {model: moe-tiny-w8a8, args: {quantization: ascend}, words: quant|w8a8|moe}
  experts-w4a8: {model: deepseek-tiny-w4a8, args: {quantization: ascend}, words: quant|w4a8}
  dense-w8a8: {model: qwen3-tiny-w8a8, args: {quantization: ascend}, words: w8a8}
  dense-c8: {model: qwen3-tiny-w8a8c8, args: {quantization: ascend}, words: \bc8}
  latent-w8a8: {model: deepseek-tiny-w8a8, args: {quantization: ascend}, words: mlapo}
  sparse-w8a8: {model: sparse-tiny-w8a8, args: {quantization: ascend}, words: mlapo}
  compressed-w8a8: {model: compressed-tiny-w8a8, args: {quantization: ascend}}
  experts-mxfp: {model: deepseek-tiny-w4a8-mxfp, args: {quantization: ascend}, needs: {device: ["950"]}, words: mxfp}
  latent: {model: deepseek-tiny, words: "mla|deepseek(?![-_ ]?v(3\\.?2|4))|latent"}
  sparse: {model: sparse-tiny, words: "sfa|indexer|sparse|dsa|v3\\.?2"}
  compressed: {model: compressed-tiny, words: "dsa|compress|deepseek_?v4|dsv4|mxfp"}
  recurrent: {model: hybrid-tiny, words: "gdn|mamba|hybrid|linear_att|conv1d|qwen3_(5|next)|/fla/"}
  pooled: {model: pooled-tiny, words: "kpool|glm_?5"}
  delta: {model: delta-tiny, words: "kda|kimi"}
  replayed: {model: replayed-tiny, words: "v4[._]?1|replay|engram"}
  blocks: {model: blocks-tiny, words: "minimax|msa"}
  indexed: {model: indexed-tiny, words: "qsa|qwen_?4|flash.next"}
  window: {model: window-tiny, words: sliding|swa}
  images: {model: qwen3-vl-tiny, workload: {images: 1}, words: "vision|\\bvit|_vl|\\bmm_|multimodal|mrope"}

parallel:
  one: {}
  tp: {args: {tensor-parallel-size: 2}, sides: [prefill], words: "tensor_parallel|tp_(size|rank|group)|linear"}
  tp-both: {args: {tensor-parallel-size: 2}, needs: {connector: [handoff]}}
  pp: {args: {pipeline-parallel-size: 2}, sides: [prefill], words: "pipeline|(\\b|_)pp(\\b|_)"}
  dp:
    args: {data-parallel-size: 2, enable-expert-parallel: true}
    needs: &experts
      cache: [experts, experts-w8a8, experts-w4a8, experts-mxfp, latent, latent-w8a8, sparse, sparse-w8a8, compressed, compressed-w8a8, pooled, delta, replayed, blocks, indexed]
    words: "data_parallel|(\\b|_)dp(\\b|_)|moe_comm"
  ep:
    args: &ep {tensor-parallel-size: 2, enable-expert-parallel: true}
    needs: *experts
    words: "expert_parallel|mc2|alltoall|dispatch|fused_moe"
  eplb:
    args:
      <<: *ep
      additional-config:
        eplb_config: {dynamic_eplb: true, expert_heat_collection_interval: 4, algorithm_execution_interval: 2, num_redundant_experts: 2}
    env: {DYNAMIC_EPLB: "true"}
    needs: {cache: [experts-w8a8, experts, experts-w4a8, latent]}
    words: eplb|log2phy
  eplb-v2:
    args: {<<: *ep, enable-eplb: true, eplb-config: {window_size: 4, step_interval: 4, num_redundant_experts: 2}}
    needs: {cache: [experts-w8a8, experts, experts-w4a8, latent, compressed, replayed]}
    words: eplb
  kvpp: {args: {tensor-parallel-size: 2, additional-config: {enable_kvpp: true}}, needs: {cache: [latent, sparse], graphs: [piecewise, eager]}, words: kvpp}
  shared-experts:
    args: {<<: *ep, additional-config: {multistream_overlap_shared_expert: true}}
    needs: {cache: [latent, latent-w8a8, experts-w4a8, experts-mxfp, sparse, compressed]}
    words: shared_expert
  flashcomm:
    args: {<<: *ep, additional-config: {enable_flashcomm1: true}}
    needs: *experts
    words: "flash_?comm|sequence_parallel|enable_sp"
  dsa-cp:
    args: {<<: *ep, additional-config: {enable_flashcomm1: true, enable_dsa_cp: true}}
    needs: {cache: [sparse, sparse-w8a8, compressed, compressed-w8a8, replayed]}
    words: "dsa_?cp|sfa_cp|context_parallel"
  dcp:
    args: {tensor-parallel-size: 2, decode-context-parallel-size: 2, cp-kv-cache-interleave-size: 128}
    needs: {cache: [latent, sparse, compressed]}
    words: dcp|context_parallel
  pcp:
    args: {prefill-context-parallel-size: 2, cp-kv-cache-interleave-size: 128}
    sides: [prefill]
    words: pcp|context_parallel

scheduler:
  usual: {}
  sync: {args: {async-scheduling: false}, words: "async_sched|scheduler"}
  priority: {args: {scheduling-policy: priority}, workload: {sampling: {priority: [2, 1, 0]}}, words: "priority|preempt"}
  balance: {args: {additional-config: {enable_balance_scheduling: true}}, needs: {parallel: [dp]}, words: balance_sched|balancesched}
  short-first: {args: {additional-config: {scheduler_config: {short_request_first_config: {enabled: true}}}}, sides: [prefill], words: short_request}
  batch-jobs: {args: {additional-config: {scheduler_config: {batch_job_sched_config: {enabled: true}}}}, words: batch_job}
  dyntra:
    args: {additional-config: {scheduler_config: {dyntra_lb_config: {enabled: true}}}}
    sides: [decode]
    needs: {parallel: [dp], connector: [handoff]}
    words: dyntra
  recompute: {args: {additional-config: {recompute_scheduler_enable: true}}, sides: [decode], needs: {connector: [handoff]}, words: recompute}
  recompute-both: {args: {additional-config: {recompute_scheduler_enable: true}}, needs: {connector: [handoff]}, words: recompute}

drafts:
  none: {}
  mtp:
    args: {speculative-config: {method: mtp, num_speculative_tokens: 3}}
    needs: {cache: [latent, latent-w8a8, experts-w4a8, experts-mxfp, sparse, sparse-w8a8, compressed, compressed-w8a8, recurrent, pooled, indexed]}
    words: mtp|spec_|speculat|draft|proposer
  eagle3:
    args: {speculative-config: {method: eagle3, model: draft-tiny, num_speculative_tokens: 2}}
    needs: {cache: [dense, experts, experts-w8a8, latent, images, blocks]}
    words: eagle|spec_|speculat|draft|proposer
  dspark:
    args: {speculative-config: {method: dspark, num_speculative_tokens: 5}}
    needs: {cache: [compressed, compressed-w8a8, replayed]}
    words: dspark|spec_|speculat|draft|proposer
  dflash:
    args: {speculative-config: {method: dflash, model: draft-tiny, num_speculative_tokens: 3}}
    needs: {cache: [dense, experts, recurrent]}
    words: dflash
  ngram: {args: {speculative-config: {method: ngram, num_speculative_tokens: 2, prompt_lookup_max: 3}}, words: ngram|rejection}

graphs:
  usual: {}
  eager: {args: {enforce-eager: true}, words: eager}
  full-decode: {args: {compilation-config: {cudagraph_mode: FULL_DECODE_ONLY}}, words: graph|captur|padd}
  piecewise: {args: {compilation-config: {cudagraph_mode: PIECEWISE}}, words: piecewise|compil}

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
    needs: {cache: [dense], connector: [none], parallel: [one, tp], drafts: [none, ngram], graphs: [full-decode, eager]}
    words: 310p

sampling:
  greedy: {}
  random: {workload: {sampling: {temperature: 0.8, top_p: 0.9, top_k: 20, logprobs: 2}}, words: "sampl(er|ing)|logprob|top_?[kp]_"}
  sharded: {args: {enable-batch-sharded-sampling: true}, needs: {parallel: [tp, ep], cache: [dense, recurrent, blocks, replayed]}, words: batch.shard}

requests:
  plain: {}
  adapters: {args: {enable-lora: true, max-loras: 2}, workload: {adapters: [null, a, b]}, needs: {cache: [dense, experts]}, words: lora}
  turns: {workload: {turns: 2}, args: {max-model-len: 4096}, needs: {cache: [dense, experts, latent, sparse, compressed, recurrent, window]}, words: prefix.cach}
  chat: {frontend: real, workload: {prompt: chat}, needs: {sampling: [greedy]}, words: proxy|api.server|chat}
  full-cache: {workload: {fill_cache: true}, needs: {cache: [dense, experts, latent, sparse, compressed, recurrent, window]}, words: preempt|evict}

# `scenarios.py` places the instances, and the ranks of one instance.
hosts:
  apart: {}
  shared: {needs: {connector: [handoff, pool]}, words: "(\\b|_)port"}
  split: {needs: {connector: [none], parallel: [tp, pp, dp, ep]}, words: multi.?node|nnodes|headless}
