"""This package has the native ops: those of torch_npu, of the target itself, and of the packages in its image."""
