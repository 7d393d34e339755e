version: 1
description: One instance with default arguments and no connector.
instances:
  server: {}
workload:
  requests: 8
  input_tokens: [300, 700]
  output_tokens: 16
  shared_prefix_tokens: 256
  rate: 50
