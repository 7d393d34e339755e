version: 1
description: A launcher's template gives a data-parallel rank, although there is only one.
target: 0.35.0rc1
model: moe-tiny
instances:
  server:
    args: {data-parallel-size: 1, data-parallel-rank: 0}
workload: {requests: 1}
expect: {0.35.0rc1: [start]}
