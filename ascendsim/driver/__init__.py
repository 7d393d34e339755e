"""Plays the client and the proxy, against any backend."""
