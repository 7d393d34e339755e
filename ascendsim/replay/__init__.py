"""This package runs one scenario: it prepares the run, drives it, and fills in the report."""
