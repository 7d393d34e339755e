"""This package finds races: two uses of the same memory that nothing puts in order."""
