"""This package plugs the virtual NPU into torch, as the `PrivateUse1` device and as `torch.npu`."""
