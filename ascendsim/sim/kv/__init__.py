"""This package moves and stores KV, as Mooncake and MemCache do."""
