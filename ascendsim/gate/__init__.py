"""The gate runs a change and its base, and fails only on what got worse."""
