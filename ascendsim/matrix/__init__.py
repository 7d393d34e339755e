"""Makes the cells of a matrix, and runs them."""
