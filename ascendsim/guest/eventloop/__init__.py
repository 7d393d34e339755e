"""The event loop runs the threads of one simulated process on virtual time."""
