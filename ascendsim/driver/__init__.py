"""The driver plays the client and the proxy, against any backend."""
