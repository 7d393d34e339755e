"""This package writes a report as one HTML file, which has no script and loads nothing."""
