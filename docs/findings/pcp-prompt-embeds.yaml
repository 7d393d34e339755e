version: 1
description: With prompt embeddings, a PCP rank that has no tokens skips the exchange of the embedding.
instances:
  server:
    args: {prefill-context-parallel-size: 2, enable-prompt-embeds: true, max-model-len: 2048, max-num-seqs: 4}
workload: {requests: 1}
expect: {0.35.0rc1: [collective, start]}
