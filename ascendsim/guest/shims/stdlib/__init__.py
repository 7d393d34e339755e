"""These are virtual versions of standard modules. Each file is named after the one that it replaces."""
