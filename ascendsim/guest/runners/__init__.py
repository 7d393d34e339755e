"""This package has the two model runners.

Both start as the target's own NPUWorker, so the KV cache has its true layout.
"""
