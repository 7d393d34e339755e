"""This package holds what all processes agree on. It needs no package but NumPy, so the guest can import it."""
