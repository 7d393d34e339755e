model: qwen3-vl-tiny
instances: {server: {}}
workload: {requests: 5, input_tokens: [300, 700], output_tokens: 4, shared_prefix_tokens: 128, prefixes: 2, images: 1, rate: 2.5}
