"""Short programs that need the target's Python. Each prints its result as the last line, in JSON."""
