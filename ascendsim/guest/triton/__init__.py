"""This package runs the target's Triton kernels from their own source, on NumPy."""
