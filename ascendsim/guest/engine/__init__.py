"""This package starts an instance in the simulator, and watches its engine core and its workers."""
