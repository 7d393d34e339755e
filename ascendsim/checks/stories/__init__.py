"""A story lists the few events that have led to a `wrong-kv`, a `leak`, a `hang` or a race on KV."""
