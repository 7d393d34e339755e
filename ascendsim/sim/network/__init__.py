"""This package carries messages between simulated processes: ZeroMQ, HTTP, pipes and collectives."""
