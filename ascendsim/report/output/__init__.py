"""This package writes reports: for a terminal, and as JSON, JUnit XML, a trace or a page."""
