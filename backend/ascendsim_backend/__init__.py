"""The `cpu` and `npu` backends: real `vllm serve` processes on the wall clock. Nothing here is public."""
