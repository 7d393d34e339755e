"""This package defines the reports, fills them from events, and writes them out."""
