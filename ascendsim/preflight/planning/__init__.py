"""This package makes one scenario of the launch commands."""
