"""This package replaces the model's arithmetic with the oracle's hashes."""
