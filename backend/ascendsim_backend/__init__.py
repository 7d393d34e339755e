"""The `cpu` and `npu` backends run real `vllm serve` processes on the wall clock. Nothing here is public."""
