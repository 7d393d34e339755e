"""A story lists the few events that have led to a `wrong-kv`, a `leak` or a `hang`."""
