"""This package runs a user's own program, or a suite of tests, in the simulation. See docs/programs.md."""
