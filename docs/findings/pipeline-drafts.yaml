version: 1
description: After a rejected draft, the first pipeline stage reads more tokens than the request has.
target: 0.35.0rc1
instances:
  server:
    args:
      pipeline-parallel-size: 2
      enforce-eager: true
      speculative-config: {method: ngram, num_speculative_tokens: 2, prompt_lookup_max: 3}
workload: {requests: 1, input_tokens: 300, output_tokens: 12}
expect: {0.35.0rc1: [wrong-kv]}
