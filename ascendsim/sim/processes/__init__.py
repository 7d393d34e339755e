"""This package owns the OS processes that hold the target, and their scratch folders."""
