"""This package holds the state of the virtual NPU: its memory, its streams and its time."""
