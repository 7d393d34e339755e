"""This package is the coordinator's side of the `sim` backend: the clock, the processes, the network and Mooncake."""
