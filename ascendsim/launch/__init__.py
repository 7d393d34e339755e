"""This package prepares what every backend needs before it starts the instances."""
