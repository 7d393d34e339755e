"""This package makes the cells of a matrix, and runs them."""
