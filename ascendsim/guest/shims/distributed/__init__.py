"""This package is the virtual `torch.distributed`."""
