version: 1
description: The next step draws its noise into memory that this step has yet to read.
target: 0.23.0
instances:
  server:
    args: {enforce-eager: true}
workload: {requests: 1, input_tokens: 64, output_tokens: 6, sampling: {temperature: 0.8}}
expect: {0.23.0: [race], 0.35.0rc1: []}
