"""`ascendsim check` makes a scenario from launch scripts, and ties the run's findings back to their lines."""
