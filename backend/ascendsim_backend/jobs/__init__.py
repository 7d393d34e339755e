"""These short programs need the target's Python. Each prints its result as its last line, in JSON."""
