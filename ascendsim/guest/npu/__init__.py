"""The virtual NPU: a real PrivateUse1 device of torch's, written in Python, and stand-ins for the Ascend libraries."""
