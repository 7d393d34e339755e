"""This package runs a user's own program, or pytest, as simulated processes. See docs/programs.md."""
