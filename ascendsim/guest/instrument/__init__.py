"""This package watches the target's code on every backend. It needs no simulator and no device."""
