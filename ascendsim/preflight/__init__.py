"""`ascendsim check`: makes a scenario of launch scripts, and ties what a run finds back to their lines."""
