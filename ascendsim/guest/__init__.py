"""Runs inside the target's processes, in the target's runtime. Nothing outside this package imports it."""
