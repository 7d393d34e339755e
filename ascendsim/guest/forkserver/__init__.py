"""A fork server imports the target once. Every simulated process is a fork of it."""
