"""The CPU device puts real memory and reference kernels behind the names of torch_npu. It runs inside the target."""
