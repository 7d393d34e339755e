"""A warm server keeps targets imported between commands, and lends each command a fork."""
