"""The virtual NPU is a PrivateUse1 device of torch, written in Python, with stand-ins for the Ascend libraries."""
