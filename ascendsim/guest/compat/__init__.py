"""This package holds what differs between releases of the target."""
